"""One module for each way of laying out a data set. Each turns files into a `Listing`."""
