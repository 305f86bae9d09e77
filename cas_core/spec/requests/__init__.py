"""What a user can ask a run to do, a file for each kind."""
