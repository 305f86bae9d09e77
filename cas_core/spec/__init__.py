"""Names, settings and presets, validated without torch."""
