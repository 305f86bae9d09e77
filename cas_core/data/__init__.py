"""From the files that users have to a catalog of images, with their domains, classes and splits."""
