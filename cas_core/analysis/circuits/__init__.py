"""What changes inside a model: diffs, units and interventions."""
