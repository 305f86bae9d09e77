"""A study on disk, and reading it. This package draws nothing and starts no work."""
