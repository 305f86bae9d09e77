"""What a user may ask for: settings, presets, requests and plug-ins. Nothing here imports torch."""
