"""How a model does on a new domain: its accuracy and mistakes, labels, and the repair."""
