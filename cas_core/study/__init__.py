"""Reading a study. Nothing here starts work."""
