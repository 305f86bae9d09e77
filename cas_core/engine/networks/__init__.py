"""Backbones, their sites and adapters, and the checkpoints that they are read from."""
