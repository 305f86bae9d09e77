"""Where a model looks, and what CIRL changes about that."""
