"""A backbone as a frozen prefix and stages; adapters; checkpoints."""
