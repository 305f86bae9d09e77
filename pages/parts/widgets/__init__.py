"""What several pages draw: text, tables, charts, graphs and pictures."""
