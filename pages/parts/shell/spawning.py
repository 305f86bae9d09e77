"""Keeps a page from being run again inside a worker."""

import sys
from importlib.machinery import ModuleSpec


def hide_page_from_workers() -> None:
    """Each run, a fragment's too, makes the page `__main__`, which a spawned process imports."""
    sys.modules["__main__"].__spec__ = ModuleSpec("__main__", None)
