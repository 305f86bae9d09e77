"""Circuits and their similarity: CAS, drift, explanations and tuning."""
