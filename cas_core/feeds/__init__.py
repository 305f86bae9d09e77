"""What a network is fed: pixels, or the frozen prefix's cached activations."""
