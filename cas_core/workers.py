"""Worker processes, which do all that needs torch so that the dashboard never imports it.

A run starts `WorkerProcess`es of its own. Pages and commands `ask` one shared worker that stays
warm, for short questions such as knock-outs and maps. `settings/tasks.py` lists the requests.
"""

import atexit
import ctypes
import gc
import multiprocessing
import os
import platform
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from multiprocessing import resource_tracker
from typing import Any

from pebble import ProcessExpired, ProcessPool
from tqdm import tqdm

from cas_core.errors import CasError, Undefined, is_out_of_memory
from cas_core.settings.plugins import lacking_factory
from cas_core.settings.shipping import Shipment, run_with
from cas_core.settings.tasks import Answer, ModelAddress, WarmUp, WorkerRequest
from cas_core.study.cache import DerivedCache
from cas_core.study.files import Arrays, explain_error
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader

POLL_SECONDS = 0.25
DEATHS = (ProcessExpired, BrokenExecutor)  # of a worker process

# Called while a run waits. It raises when the run has been cancelled.
Tick = Callable[[], None]

_M_ARENA_MAX = -8  # as in glibc's malloc.h
_PATIENCE_SECONDS = 600  # for one answer, which may have to download a backbone first


def call(request: WorkerRequest[Answer]) -> Answer:
    """Answer a request in this process. This is the one place that imports the engine."""
    try:
        return import_module("cas_core.engine.worker").answer(request)
    except RuntimeError as error:
        if is_out_of_memory(error):  # unpickling torch's own error would import torch
            raise CasError(explain_error(error)) from error
        raise


def result_of(future: Future[Any], tick: Tick) -> Any:
    """Wait for a future's result, calling `tick` a few times a second meanwhile."""
    while not wait([future], POLL_SECONDS).done:
        tick()
    return future.result()


class WorkerProcess(Executor):
    """One process, which is replaced when it dies, and never outlives this one."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._pool: ProcessPool | None = None
        self._starting = threading.Lock()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        """Have the process call a function, with this process's plug-ins loaded."""
        with self._starting:
            # pebble replaces a worker that dies at work, but gives up on one that dies idle.
            if self._pool is None or not self._pool.active:
                self.shutdown()
                context: Any = multiprocessing.get_context("spawn")
                self._pool = ProcessPool(1, initializer=_prepare, context=context)
            shipped = Shipment.packed(), function, *arguments
            with _interrupts_held():
                return self._pool.schedule(run_with, shipped, named, self._timeout)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the process, even in the middle of a task."""
        if self._pool is not None:
            self._pool.stop()
            self._pool.join()


_run_worker: ContextVar[WorkerProcess | None] = ContextVar("run_worker", default=None)


@contextmanager
def run_worker() -> Iterator[WorkerProcess]:
    """Give a run's first worker. Blocks within another share it, so that torch is imported once."""
    with ExitStack() as undo:
        process = _run_worker.get()
        if process is None:
            process = undo.enter_context(WorkerProcess())
            undo.callback(_run_worker.reset, _run_worker.set(process))
        try:
            yield process
        except BaseException:
            process.shutdown()  # at once, since its caller may now delete what it works on
            raise


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Hold back Ctrl-C while a worker starts, since it can ignore that only afterwards."""
    with ExitStack() as undo:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # its start would lift the mask
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _prepare() -> None:
    # Huge pages spare torch many page faults. It reads this before its first allocation.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":  # or each thread would keep the memory that it has freed
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    gc.set_threshold(100_000)  # or a fifth of the time that imports take is the collector's
    # Downloads and exports draw progress bars, whose usual lock would leak when a worker is ended.
    tqdm.set_lock(threading.RLock())
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def ask(request: WorkerRequest[Answer]) -> Answer:
    """Return the warm worker's answer to a request. The answer must hold no torch object."""
    try:
        return _process().submit(call, request).result()
    except DEATHS as error:
        raise CasError("The worker crashed, perhaps for want of memory. Try again.") from error
    except TimeoutError as error:
        raise CasError(f"The worker gave no answer in {_PATIENCE_SECONDS} seconds.") from error


@cache
def warm_up() -> None:
    """Have the worker import torch now, so that the first question does not wait for it."""
    _process().submit(call, WarmUp())


@cache
def _process() -> WorkerProcess:
    process = WorkerProcess(_PATIENCE_SECONDS)
    atexit.register(process.shutdown)
    return process


def address_of(study: StudyReader, learner: Learner) -> ModelAddress:
    """Return where a worker finds a model."""
    return ModelAddress(study.workspace.path, study.name, learner.id)


def ask_about(learner: Learner, request: WorkerRequest[Arrays]) -> Arrays:
    """Return the answer to a request about a model, from the cache while its weights last."""
    training = learner.folder.training()
    if training is None or not learner.folder.has_weights():
        raise Undefined(f"The study holds no weights for {learner.id}.")
    if reason := lacking_factory(learner.spec.build):  # here, or the cache would keep the refusal
        raise Undefined(reason)
    return ask_once(learner.cache, request, training.checksum)


@cached(disk=True)
def ask_once(_: DerivedCache, request: WorkerRequest[Arrays], weights: int | None = None) -> Arrays:
    """Return a cached answer. A checksum of `weights` tells a retrained model from its namesake."""
    return ask(request)
