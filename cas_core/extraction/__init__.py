"""Predictions, effect tables, knock-outs and attention maps."""
