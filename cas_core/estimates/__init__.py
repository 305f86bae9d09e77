"""What a model gets wrong on a new domain: its accuracy and classes, labels, and the repair."""
