"""Lets a caller watch, and cancel, the slow kernel work that happens deep inside its call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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
