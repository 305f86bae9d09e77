"""The Repair page's parts."""
