"""What visitors may do."""

import os


def read_only() -> bool:
    """Whether runs, edits and anything that takes or shows a path are switched off."""
    return os.environ.get("CAS_READ_ONLY") == "1"
