"""Where in an image a model looks: attention maps, their grid, and CIRL beside its ERM twin."""
