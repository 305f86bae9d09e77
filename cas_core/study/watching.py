"""Lets a caller watch, and cancel, the slow kernel work that happens deep inside its call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cas_core.kernels.pairs import Progress

# Quicker work is not worth a progress bar.
SLOW_SECONDS = 0.1

# Called with the share of one matrix that is done, and that matrix's estimated seconds. The first
# call comes before any work; an exception from it cancels the work.
Watcher = Callable[[float, float], None]

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(callback: Watcher) -> Iterator[None]:
    token = watcher.set(callback)
    try:
        yield
    finally:
        watcher.reset(token)


def progress_of(seconds: float) -> Progress | None:
    """Announce work of about this length to the watcher, if it is slow, and give its callback."""
    watch = watcher.get()
    if watch is None or seconds <= SLOW_SECONDS:
        return None
    watch(0, seconds)
    return lambda share: watch(share, seconds)
