"""Where models look, and what CIRL's training recorded."""
