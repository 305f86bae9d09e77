"""The Circuits page's parts."""
