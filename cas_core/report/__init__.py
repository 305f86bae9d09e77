"""What a study advises, in words and pictures: the overview's summary, and the HTML report."""
