"""Studies on disk, and the cache of what can be recomputed."""
