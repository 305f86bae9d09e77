"""All code that imports torch. It runs in worker processes."""
