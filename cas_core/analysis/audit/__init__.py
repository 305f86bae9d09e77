"""What is wrong with the data itself: thin classes, copies, and doubtful labels."""
