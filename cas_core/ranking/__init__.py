"""Which model to take: scores, the ranking by CAS, and their back-test."""
