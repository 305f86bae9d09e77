"""From requests to the tasks that are still to do."""
