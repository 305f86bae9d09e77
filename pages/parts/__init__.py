"""The parts of the pages: a module for each page, and those that pages share."""
