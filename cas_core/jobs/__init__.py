"""Turns a run's settings into tasks, and has workers carry them out."""
