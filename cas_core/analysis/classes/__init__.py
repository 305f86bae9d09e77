"""What happens to each class: drift, recall, confusion, estimates and mistakes."""
