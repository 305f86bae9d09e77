"""How a run's jobs share one machine's cores.

Workers of one thread each never wait for one another, so they do more than one worker with many
threads, and lose less to a busy neighbour.

Worker processes. This process names their functions by string, and so never imports torch.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from cas_core import workers
from cas_core.runs.tasks import Job
from cas_core.settings.tasks import DescribeMachine, Machine, WarmUp
from cas_core.workers import Tick, call, result_of

# Of a worker at rest, and for each pixel of a training step through all of a ResNet-50.
_IDLE_BYTES, _BYTES_A_PIXEL = 1.5e9, 2e3


def side_by_side(machine: Machine, jobs: Sequence[Job]) -> int:
    """How many workers share the CPU: one a core, as far as jobs and memory go."""
    if machine.devices != ("cpu",):
        return 1
    # The models of one `convnet` would only wait for the first to pretrain it.
    tasks = {job.prefix if job.record.spec.single_threaded else job.name for job in jobs}
    fitting = int(machine.memory // max(map(_bytes_of, jobs)))
    return max(1, min(machine.threads, len(tasks), fitting))


def sharers(jobs: Sequence[Job], workers: int) -> dict[str, int]:
    """Among how many each job divides the cores. Those of a last, short round get more.

    It follows from the plan and not from timing, since threads decide a result's last digits.
    """
    return {job.name: min(workers, len(jobs) - i + i % workers) for i, job in enumerate(jobs)}


def threads_for(machine: Machine, single_threaded: bool, among: int) -> int:
    return 1 if single_threaded else machine.threads // among


def _bytes_of(job: Job) -> float:
    spec = job.record.spec
    images = spec.recipe.batch_size * len(job.record.fold.sources) * (1 + spec.intervenes)
    return _IDLE_BYTES + _BYTES_A_PIXEL * images * spec.recipe.preprocessing.size**2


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


@contextmanager
def local_worker_pool(device: str | None, tick: Tick, jobs: Sequence[Job]) -> Iterator[WorkerPool]:
    """One worker process for each visible GPU, or several that share the CPU."""
    with ExitStack() as processes:
        first = processes.enter_context(workers.WorkerProcess())
        machine = result_of(first.submit(call, DescribeMachine(device)), tick)
        sharing = side_by_side(machine, jobs)
        devices = {name: name for name in machine.devices}
        devices |= {f"cpu {n + 1}": "cpu" for n in range(1, sharing)}
        more = [processes.enter_context(workers.WorkerProcess()) for _ in range(1, len(devices))]
        for process in more:  # they import torch while the first one rehearses
            process.submit(call, WarmUp())
        present = [
            Worker(name, executor, machine, devices[name])
            for name, executor in zip(devices, [first, *more], strict=True)
        ]
        yield WorkerPool(lambda: present, attempts=2, sharing=sharing)
