"""A study's summary, for the overview, the commands and the HTML report."""
