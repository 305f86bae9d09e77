"""The Ranking page's parts."""
