"""What the figures and sentences of all features share: theme, heatmaps and safe text."""
