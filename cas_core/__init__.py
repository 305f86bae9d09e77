"""Circuit alignment for image classifiers."""
