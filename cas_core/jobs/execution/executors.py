"""Worker processes. This process names their functions by string, and so never imports torch."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import resource_tracker
from pkgutil import resolve_name
from typing import Any

from pebble import ProcessExpired, ProcessPool

from cas_core.errors import CasError, is_out_of_memory
from cas_core.jobs.execution.cores import side_by_side
from cas_core.jobs.planning.tasks import Job
from cas_core.spec.plugins.shipping import Shipment, run_with
from cas_core.spec.task import Machine
from cas_core.store.space import explain

POLL_SECONDS = 0.25
DEATHS = (ProcessExpired, BrokenExecutor)  # of a worker process

# Called while a run waits. It raises when the run has been cancelled.
Tick = Callable[[], None]


@dataclass(frozen=True)
class Worker:
    """Takes one task at a time."""

    name: str
    executor: Executor
    machine: Machine
    device: str


@dataclass(frozen=True)
class WorkerPool:
    present: Callable[[], list[Worker]]  # a cluster's workers come and go
    attempts: int  # at a task whose workers keep dying
    sharing: int = 1  # how many of the workers share one CPU


def call(function: str, *arguments: Any) -> Any:
    """In a worker: run `module:function` of `cas_core.worker`."""
    try:
        return resolve_name(f"cas_core.worker.{function}")(*arguments)
    except RuntimeError as error:
        if is_out_of_memory(error):  # unpickling torch's own error would import torch
            raise CasError(explain(error)) from error
        raise


def result_of(future: Future[Any], tick: Tick) -> Any:
    while not wait([future], POLL_SECONDS).done:
        tick()
    return future.result()


@contextmanager
def local_worker_pool(device: str | None, tick: Tick, jobs: Sequence[Job]) -> Iterator[WorkerPool]:
    """One worker process for each visible GPU, or several that share the CPU."""
    with ExitStack() as processes:
        first = processes.enter_context(WorkerProcess())
        machine = result_of(first.submit(call, "machine:describe", device), tick)
        sharing = side_by_side(machine, jobs)
        devices = {name: name for name in machine.devices}
        devices |= {f"cpu {n + 1}": "cpu" for n in range(1, sharing)}
        more = [processes.enter_context(WorkerProcess()) for _ in range(1, len(devices))]
        for process in more:  # they import torch while the first one rehearses
            process.submit(call, "loaded:ready")
        workers = [
            Worker(name, executor, machine, devices[name])
            for name, executor in zip(devices, [first, *more], strict=True)
        ]
        yield WorkerPool(lambda: workers, attempts=2, sharing=sharing)


class WorkerProcess(Executor):
    """One process, which is replaced when it dies, and never outlives this one."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._pool: ProcessPool | None = None
        self._starting = threading.Lock()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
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
        """Ends the process, even in the middle of a task."""
        if self._pool is not None:
            self._pool.stop()
            self._pool.join()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A worker ignores Ctrl-C only once it has started. Until then it has this thread's mask."""
    with ExitStack() as undo:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # its start would lift the mask
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _prepare() -> None:
    # Huge pages spare torch many page faults. It reads this before its first allocation.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
