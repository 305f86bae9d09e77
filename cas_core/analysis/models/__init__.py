"""Which model to take: scores, the ranking, ties, the back-test and the advice."""
