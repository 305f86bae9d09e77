"""Worker processes. This process names their functions by string, and so never imports torch."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any, cast

from pebble import ProcessPool


def call(function: str, *arguments: Any) -> Any:
    """In a worker: run `module:function` of `cas_core.worker`."""
    return resolve_name(f"cas_core.worker.{function}")(*arguments)


def process_pool(workers: int) -> ProcessPool:
    """A pool that outlives a crashed worker, and whose workers never outlive this process."""
    context = multiprocessing.get_context("spawn")
    return ProcessPool(workers, initializer=_end_with_parent, context=context)


@contextmanager
def local_executor() -> Iterator[Executor]:
    pool = process_pool(1)
    try:
        yield cast(Executor, _PoolExecutor(pool))
    finally:
        pool.stop()
        pool.join()


class _PoolExecutor:
    """pebble's own `submit` takes a timeout, unlike every other executor's."""

    def __init__(self, pool: ProcessPool) -> None:
        self._pool = pool

    def submit(self, function: Any, *arguments: Any) -> Any:
        return self._pool.schedule(function, arguments)


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
