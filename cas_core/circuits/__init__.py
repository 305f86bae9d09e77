"""Effect tables, and the circuits that are cut from them."""
