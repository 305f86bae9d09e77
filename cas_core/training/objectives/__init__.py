"""One file an objective. `spec.objectives` registers each, with the settings that it owns."""
