"""The plain data that passes between a run and its workers."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cas_core.metrics import Accuracy, accuracy, confusion
from cas_core.settings.base import Settings
from cas_core.settings.measurements import Extraction, Measurement
from cas_core.settings.models import LearnerSpec

# Who else would fail as a task did.
Reach = Literal["learner", "prefix", "run"]


IMAGES_A_CLASS = 100


# One [c, width] a layer. Row k marks the units whose maps explain class k.
UnitWeights = tuple[NDArray[np.bool_], ...]


Values = NDArray[np.floating]

# The shares of an image that a deletion curve removes. Most happens early.
DELETED = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)


class Span(NamedTuple):
    """The seconds that one stage of a task should take."""

    silent: float = 0.03  # before the steps that it counts: mostly images going to the cache
    reported: float = 0


class Task(Settings):
    """All that a run wants of one model.

    The worker trains the model if need be, then takes the measurements that are missing. Each
    result is one file, written whole, so a task can be killed and run again at any moment.
    """

    workspace: Path
    study: str
    learner: str
    measurements: tuple[Measurement, ...]
    run: Path  # the run's folder, which takes the task's progress
    name: str = ""  # that its progress goes by, if not the model's id
    device: str
    threads: int = 1
    spans: dict[str, Span]  # under `backbone`, `training`, or a measurement's key


class TaskResult(Settings):
    """How a task ended. Workers return their failures, since a full disk could not store them."""

    failure: str | None = None
    log: str = ""
    reach: Reach = "learner"
    seconds: dict[str, float] = Field(default_factory=dict)  # by stage


class Machine(Settings):
    """What a worker finds where it runs."""

    name: str  # of the hardware
    devices: tuple[str, ...]  # each takes one worker process
    threads: int = 1  # that torch would use on the CPU
    memory: int  # the host's, in bytes


class Rehearsal(Settings):
    """What to time: all that decides how fast a model trains and is measured."""

    spec: LearnerSpec
    classes: int
    batch: int | None  # the images of a training step, unless it does not train
    extraction: Extraction | None
    threads: int = 1


class Pace(Settings):
    """What a rehearsal found. The defaults stand in for a model that could not be timed."""

    timed: bool = False
    # Seconds.
    step: float = 0.5
    caching_image: float = 0
    predicting_image: float = 0.02
    extracting_image: float = 0.5
    # Bytes.
    cached_image: int = 0
    weights: int = 0
    table_class: int = 0
    table_image: int = 0
    features_image: int = 0


class KnockOutAnswers(NamedTuple):
    labels: NDArray[np.int64]  # [n]
    logits: NDArray[np.float32]  # [cases, n, c]

    def rates(self) -> list[Accuracy]:
        classes = self.logits.shape[2]
        return [accuracy(confusion(self.labels, x.argmax(axis=1), classes)) for x in self.logits]


class Attention(NamedTuple):
    maps: Values  # [n, rows, columns]
    probabilities: Values  # [n, c]
    explained: NDArray[np.int64]  # the class that each map is of


class Deletion(NamedTuple):
    """The explained class's probability [n, shares] as more of each image is deleted.

    This is the deletion curve of Petsiuk, Das and Saenko (2018).
    """

    by_map: Values
    by_chance: Values

    @property
    def areas(self) -> Values:
        """The area under each image's two curves, [2, n]. A faithful map has the smaller."""
        return np.trapezoid(self, DELETED)
