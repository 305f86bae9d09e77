"""The workers of a run, and how they share one machine. `cluster.py` finds them on many.

Each GPU gets one worker. A CPU gets several of one thread each: they never wait for one another, so
they do more than one worker with many threads, and lose less to a busy neighbour. But the first
model to train has all the cores to itself, since its answer is what the user waits for.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from cas_core import workers
from cas_core.runs.jobs import Job
from cas_core.settings.tasks import DescribeMachine, Machine
from cas_core.workers import Tick, call, result_of

# The memory of a worker at rest, and for each pixel of a training step through a whole ResNet-50.
_IDLE_BYTES, _BYTES_A_PIXEL = 1.5e9, 2e3


@dataclass(frozen=True)
class Worker:
    """A process that takes one request at a time, as `executor.submit(call, request)`."""

    name: str
    executor: Executor
    machine: Machine
    device: str


@dataclass(frozen=True)
class WorkerPool:
    """The workers of one run."""

    present: Callable[[], list[Worker]]  # a cluster's workers come and go
    attempts: int  # at a job whose workers keep dying
    sharing: int = 1  # how many of the workers share one CPU

    def describe(self) -> str:
        """Return the hardware in a few words, such as `2 × CPU worker`."""
        present = self.present()
        if not present:
            return "no worker"
        name = "CPU worker" if self.sharing > 1 else present[0].machine.name
        return f"{len(present)} × {name}" if len(present) > 1 else f"one {name}"

    def threads_for(self, machine: Machine, jobs: Sequence[Job], job: Job) -> int:
        """Return a job's share of the cores. The jobs of a last, short round get more.

        It follows from the plan and not from timing, since threads decide a result's last digits.
        """
        if job.record.spec.single_threaded:
            return 1
        if self.goes_alone(jobs, job):
            return machine.threads
        together = [each for each in jobs if not self.goes_alone(jobs, each)]
        round_start = together.index(job) // self.sharing * self.sharing
        return machine.threads // min(self.sharing, len(together) - round_start)

    def goes_alone(self, jobs: Sequence[Job], job: Job) -> bool:
        """Return whether the other jobs wait for this one."""
        trains_first = job is jobs[0] and job.untrained
        return self.sharing > 1 and trains_first and not job.record.spec.single_threaded


@contextmanager
def local_worker_pool(device: str | None, tick: Tick, jobs: Sequence[Job]) -> Iterator[WorkerPool]:
    """Start one worker process for each visible GPU, or several that share the CPU."""
    with ExitStack() as processes:
        first = processes.enter_context(workers.run_worker())
        machine = result_of(first.submit(call, DescribeMachine(device)), tick)
        sharing = _side_by_side(machine, jobs)
        devices = {name: name for name in machine.devices}
        devices |= {f"cpu {number + 1}": "cpu" for number in range(1, sharing)}
        more = [processes.enter_context(workers.WorkerProcess()) for _ in range(1, len(devices))]
        present = [
            Worker(name, executor, machine, devices[name])
            for name, executor in zip(devices, [first, *more], strict=True)
        ]
        yield WorkerPool(lambda: present, attempts=2, sharing=sharing)


def _side_by_side(machine: Machine, jobs: Sequence[Job]) -> int:
    """Return how many jobs should run at once on this machine's cores."""
    if machine.devices != ("cpu",) or not jobs:
        return 1
    # The models of one `convnet` would only wait for the first to pretrain it.
    independent = {job.prefix if job.record.spec.single_threaded else job.name for job in jobs}
    fitting = int(machine.memory // max(map(_bytes_of, jobs)))
    return max(1, min(machine.threads, len(independent), fitting))


def _bytes_of(job: Job) -> float:
    spec = job.record.spec
    images = spec.recipe.batch_size * len(job.record.fold.sources)
    if spec.intervenes:
        images *= 2
    return _IDLE_BYTES + _BYTES_A_PIXEL * images * spec.recipe.preprocessing.size**2
