"""One worker that stays warm, for questions that need the network: knock-outs and maps."""

import atexit
from functools import cache
from typing import Any

from cas_core.errors import CasError
from cas_core.jobs.execution.executors import DEATHS, WorkerProcess, call

_PATIENCE_SECONDS = 600


def ask(function: str, *arguments: Any) -> Any:
    """The answer of `module:function` in `cas_core.worker`. It must hold no torch object."""
    try:
        return _process().submit(call, function, *arguments).result()
    except DEATHS as error:
        raise CasError("The worker crashed, perhaps for want of memory. Try again.") from error
    except TimeoutError as error:
        raise CasError(f"The worker gave no answer in {_PATIENCE_SECONDS} seconds.") from error


@cache
def warm_up() -> None:
    """Have the worker import torch now, so that the first question does not wait for it."""
    _process().submit(call, "loaded:ready")


@cache
def _process() -> WorkerProcess:
    process = WorkerProcess(_PATIENCE_SECONDS)
    atexit.register(process.shutdown)
    return process
