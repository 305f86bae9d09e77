"""Users' code: where it is registered, how it loads, and how it reaches other processes."""
