"""Effect tables, knock-outs and attention maps, measured on a network."""
