"""One worker that stays warm, for questions that need the network: knock-outs and maps."""

import atexit
from functools import cache
from typing import Any

from pebble import ProcessExpired, ProcessPool

from cas_core.errors import CasError
from cas_core.jobs.executors import call, process_pool

_PATIENCE_SECONDS = 600


def ask(function: str, *arguments: Any) -> Any:
    """The answer of `module:function` in `cas_core.worker`. It must hold no torch object."""
    try:
        return _pool().schedule(call, (function, *arguments), timeout=_PATIENCE_SECONDS).result()
    except ProcessExpired as error:
        raise CasError("The worker crashed, perhaps for want of memory. Try again.") from error
    except TimeoutError as error:
        raise CasError(f"The worker gave no answer in {_PATIENCE_SECONDS} seconds.") from error


@cache
def warm_up() -> None:
    """Have the worker import torch now, so that the first question does not wait for it."""
    _pool().schedule(call, ("loaded:ready",))


@cache
def _pool() -> ProcessPool:
    pool = process_pool(1)
    atexit.register(pool.stop)
    return pool
