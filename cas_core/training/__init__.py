"""One training loop, and one file an objective."""
