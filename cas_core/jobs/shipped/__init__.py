"""The trained studies that come with the package. README.md has their credits."""
