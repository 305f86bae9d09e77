"""How a run's jobs share one machine's cores.

Workers of one thread each never wait for one another, so they do more than one worker with many
threads, and lose less to a busy neighbour.
"""

from collections.abc import Sequence

from cas_core.jobs.planning.tasks import Job
from cas_core.spec.task import Machine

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
