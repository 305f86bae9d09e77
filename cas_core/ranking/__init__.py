"""Scores that order models, their back-test, and the choice of the model to take."""
