"""Workers on a Dask cluster. Importing this needs Dask, which is optional.

Each task is pinned to a worker that has been checked, so that an unfit one never gets work.
"""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import Client, get_worker

from cas_core.errors import CasError
from cas_core.runs.worker_pools import Worker, WorkerPool
from cas_core.settings.shipping import Shipment, run_with
from cas_core.settings.tasks import DescribeMachine, Machine
from cas_core.study.files import explain_error
from cas_core.study.progress import RunFolder
from cas_core.workers import POLL_SECONDS, Tick, call

_CONNECT_SECONDS = 10
_PACKAGES = ("cas-dashboard", "torch", "timm")  # other versions may give other numbers


@dataclass(frozen=True)
class Needs:
    """What every worker must have."""

    run: RunFolder
    images: tuple[Path, ...]  # one file of each data set
    device: str | None


@contextmanager
def cluster_worker_pool(
    address: str, needs: Needs, tick: Tick, warn: Callable[[str], None]
) -> Iterator[WorkerPool]:
    """Connect to a scheduler, and yield its workers once one is fit.

    It waits for the first worker, which may sit in a queue, but not if all that came are unfit.
    """
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise CasError(f"No Dask scheduler answers at {address}: {cause}") from error
    with client:
        workers = _ClusterWorkers(client, needs, warn)
        while not workers.present() or workers.checking:
            if workers.unfit and not workers.checking:
                raise CasError(f"No worker at {address} can do this run. {workers.unfit[0]}")
            tick()
            time.sleep(POLL_SECONDS)
        yield WorkerPool(workers.present, attempts=3)


class _ClusterWorkers:
    """The cluster's workers, each checked when it is first seen."""

    def __init__(self, client: Client, needs: Needs, warn: Callable[[str], None]) -> None:
        self._client, self._needs, self._warn = client, needs, warn
        self._listed: dict[str, Any] = {}
        self._judged: dict[str, Worker | None] = {}  # None for an unfit one
        self.checking: dict[str, Future[Machine]] = {}
        self.unfit: list[str] = []

    def present(self) -> list[Worker]:
        """Return the fit workers that are there now. If any has a GPU, only those count."""
        listed = self.listed()
        with_gpu = {address: w for address, w in listed.items() if w["resources"].get("GPU")}
        listed = with_gpu or listed
        self.checking = {a: check for a, check in self.checking.items() if a in listed}
        for address in listed.keys() - self._judged.keys():
            executor = _Pinned(self._client, address, gpu=bool(with_gpu))
            name = f"{listed[address]['name']} ({address})"
            try:
                if machine := self._checked(address, executor):
                    self._judged[address] = Worker(name, executor, machine, machine.devices[0])
            except Exception as fault:  # whatever a strange machine raises
                self._judged[address] = None
                self.unfit.append(f"The worker {name} is left out: {fault}")
                self._warn(self.unfit[-1])
        return [worker for address in listed if (worker := self._judged.get(address))]

    def listed(self) -> dict[str, Any]:
        """Return what the scheduler knows of every worker, by its address.

        `Client.scheduler_info` will not do: in older versions of Dask it may answer from a cache
        that holds five workers, and the others would be taken for dead.
        """
        if self._client.status != "running":
            raise CasError("The Dask scheduler is gone. Finished work is kept.")
        with suppress(OSError):  # the client's status soon says whether the fault lasts
            identity = self._client.sync(self._client.scheduler.identity, n_workers=-1)
            self._listed = identity["workers"]
        return self._listed

    def _checked(self, address: str, executor: Executor) -> Machine | None:
        """Return a worker's machine, or None while its check goes on: importing torch is slow."""
        if address not in self.checking:
            for package in _PACKAGES:
                # `version` is in the standard library, so any worker can run it.
                answers = self._client.run(version, package, workers=[address], on_error="return")
                theirs, ours = answers[address], version(package)
                if isinstance(theirs, Exception):
                    raise CasError(f"it lacks {package} ({theirs}).")
                if theirs.partition("+")[0] != ours.partition("+")[0]:
                    raise CasError(f"it has {package} {theirs}, and this machine has {ours}.")
            self.checking[address] = executor.submit(check, self._needs)
        return self.checking.pop(address).result() if self.checking[address].done() else None


class _Pinned(Executor):
    """Sends every call to one worker, with this process's plug-ins."""

    def __init__(self, client: Client, address: str, gpu: bool) -> None:
        resources = {"GPU": 1} if gpu else None
        self._executor = client.get_executor(workers=[address], resources=resources, pure=False)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        shipped = Shipment.packed(), function, *arguments
        return self._executor.submit(_on_worker, run_with, *shipped, **named)


def check(needs: Needs) -> Machine:
    """Refuse the worker that this runs on if it lacks a need, and else describe its machine."""
    if not os.access(needs.run.path, os.W_OK):
        raise CasError(f"it cannot write to the workspace at {needs.run.path.parents[2]}.")
    if not needs.run.is_alive():
        raise CasError("it does not see this run's lock. The file system must share `flock`.")
    for path in needs.images:
        if not os.access(path, os.R_OK):
            raise CasError(f"it cannot read the data, such as {path}.")
    return call(DescribeMachine(needs.device))


def _on_worker(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    # The folder above the worker's own outlives it, and is shared by the workers of a node.
    os.environ.setdefault("CAS_CACHE", str(Path(get_worker().local_directory).parent / "cas"))
    try:
        return function(*arguments, **named)
    except Exception as error:
        cause = explain_error(error)
    # Raised afresh: an error that the client cannot unpickle would leave it waiting for ever.
    raise CasError(cause)
