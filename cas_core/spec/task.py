"""The plain data that passes between a run and its workers."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from cas_core.spec.base import Settings
from cas_core.spec.measure import Measurement

# Who else would fail as a task did.
Reach = Literal["learner", "prefix", "run"]


class Task(Settings):
    """All that a run wants of one learner.

    The worker trains the learner if need be, then takes the measurements that are missing. Each
    result is one file, written whole, so a task can be killed and run again at any moment.
    """

    workspace: Path
    study: str
    learner: str
    measurements: tuple[Measurement, ...]
    run: Path  # the run's folder, which takes the task's progress
    device: str
    training_share: float  # of the task's time, as estimated


class Outcome(Settings):
    """How a task ended. Workers return their failures, since a full disk could not store them."""

    failure: str | None = None
    log: str = ""
    reach: Reach = "learner"
    seconds: dict[str, float] = Field(default_factory=dict)  # by stage
    sharded_images: int = 0


class Machine(Settings):
    """What a worker finds where it runs."""

    name: str  # of the hardware; measured times are remembered under it
    devices: tuple[str, ...]  # each takes one worker process
    threads: int = 1  # that torch would use on the CPU
    gflops: float  # of a matrix product on the first device
    memory: int  # the host's, in bytes
