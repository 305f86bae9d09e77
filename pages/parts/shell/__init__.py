"""What surrounds every page: the frame, navigation, and the selection with its URL."""
