"""What workers are asked, and what they answer, as plain data that needs no torch.

`workers.ask` sends a request, and `engine/worker.py` names the function that answers each kind.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cas_core.metrics import Accuracy, accuracy, confusion
from cas_core.settings.added import CheckpointOptions
from cas_core.settings.base import Settings
from cas_core.settings.measurements import Measurement
from cas_core.settings.names import Units

# Who else would fail as a task did.
Reach = Literal["learner", "prefix", "run"]
ExportFormat = Literal["safetensors", "onnx", "state_dict"]
# One [c, width] a layer. Row k marks the units whose maps explain class k.
UnitWeights = tuple[NDArray[np.bool_], ...]
Values = NDArray[np.floating]

IMAGES_A_CLASS = 100  # in a knock-out, which so fixes a recall to about five points
# The shares of an image that a deletion curve removes. Most happens early.
DELETED = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)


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
    work: dict[str, float]  # each stage's: of `backbone`, `training`, or a measurement's key
    # For each domain that lacks labels and has an estimate: a class for each image, or −1.
    drawn_classes: dict[str, list[int]] = Field(default_factory=dict)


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


class KnockOutAnswers(NamedTuple):
    """A sample's true classes, and its logits with each set of units switched off."""

    labels: NDArray[np.int64]  # [n]
    logits: NDArray[np.float32]  # [cases, n, c]

    def rates(self) -> list[Accuracy]:
        """Return the accuracy and the recalls under each set of units."""
        classes = self.logits.shape[2]
        return [accuracy(confusion(self.labels, x.argmax(axis=1), classes)) for x in self.logits]


class Attention(NamedTuple):
    """A map for each image, with the model's answer."""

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


Answer = TypeVar("Answer")
_Arrays = dict[str, NDArray[Any]]  # an answer in this form can be kept in the derived cache
_Pixels = NDArray[np.uint8]  # [n, height, width, 3], resized as the model takes them


class WorkerRequest(Generic[Answer]):
    """Something that only the engine can do. Its type's parameter is the type of its answer."""


class ModelAddress(NamedTuple):
    """Where a worker finds a stored model."""

    workspace: Path
    study: str
    learner: str


@dataclass(frozen=True)
class WarmUp(WorkerRequest[None]):
    """Import torch and timm, which is the slow part of a first answer."""


@dataclass(frozen=True)
class DescribeMachine(WorkerRequest[Machine]):
    """Describe the hardware. Without an index, the device `cuda` stands for every visible GPU."""

    device: str | None


@dataclass(frozen=True)
class RunTask(WorkerRequest[TaskResult]):
    """Train a model if need be, and take its missing measurements."""

    task: Task


@dataclass(frozen=True)
class KeepCheckpoint(WorkerRequest[None]):
    """Read a checkpoint, and write its weights and facts to `target` as a study keeps them."""

    source: Path
    target: Path
    options: CheckpointOptions
    with_head: bool  # a whole classifier, or else only a backbone to train adapters on
    stamp: str = ""  # goes into the facts, so that the same reading is not done twice


@dataclass(frozen=True)
class ObserveModule(WorkerRequest[Any]):
    """Wrap a user's live torch module for measuring. Only its own process can answer this."""

    module: Any
    sites: Sequence[str]
    image_size: int


@dataclass(frozen=True)
class ExportModel(WorkerRequest[None]):
    """Write a model to a file, in one of three formats."""

    model: ModelAddress
    path: Path
    format: ExportFormat


@dataclass(frozen=True)
class LoadExport(WorkerRequest[Any]):
    """Build the torch module of an exported `.safetensors` file, in the caller's process."""

    path: Path
    factory: Any


@dataclass(frozen=True)
class GradCam(WorkerRequest[_Arrays]):
    """Compute the fields of `Attention` by Grad-CAM, or from the given `units` alone."""

    model: ModelAddress
    pixels: _Pixels
    cls: int | None  # the class to explain; by default, each image's predicted one
    units: UnitWeights | None = None
    rival: int | None = None  # with `cls`, explain that class's logit less this one's
    kind: Units = "adapter"  # that the `units` are of


@dataclass(frozen=True)
class LayerCam(WorkerRequest[_Arrays]):
    """Compute the fields of `Attention` by LayerCAM, whose maps are finer."""

    model: ModelAddress
    pixels: _Pixels
    cls: int | None
    rival: int | None = None


@dataclass(frozen=True)
class DeleteByMap(WorkerRequest[_Arrays]):
    """Compute the fields of `Deletion` for the images' maps."""

    model: ModelAddress
    pixels: _Pixels
    attention: Attention


@dataclass(frozen=True)
class MixAmplitudes(WorkerRequest[_Arrays]):
    """Give each image `share` of its partner's Fourier amplitude. The answer has `pixels`."""

    pixels: _Pixels
    partners: _Pixels
    share: float


@dataclass(frozen=True)
class LocateUnits(WorkerRequest[_Arrays]):
    """Find the crop of each image where its own unit fires most. The answer has `corners`."""

    model: ModelAddress
    pixels: _Pixels
    kind: Units
    units: Sequence[str | int]  # one an image: a unit's id, or the number of an input of the head
    signs: NDArray[np.int64]
    side: float  # of a crop, as a share of the image's


class FittedConcepts(NamedTuple):
    """A model's concepts, before they are measured on any image."""

    sites: list[str]  # one for each layer of concepts
    arrays: _Arrays  # as `study.concepts.Concepts.fitted`


@dataclass(frozen=True)
class FitConcepts(WorkerRequest[FittedConcepts]):
    """Learn concepts at each site from the images with these ids, by domain."""

    model: ModelAddress
    images: dict[str, list[int]]


@dataclass(frozen=True)
class MeasureConcepts(WorkerRequest[_Arrays]):
    """Measure each concept on some of a domain's images."""

    model: ModelAddress
    fitted: _Arrays
    domain: str
    ids: list[int]


@dataclass(frozen=True)
class AblateConcepts(WorkerRequest[_Arrays]):
    """Measure the concepts' effects on a class, and their edges, on these images by domain."""

    model: ModelAddress
    fitted: _Arrays
    images: dict[str, list[int]]
    cls: int


@dataclass(frozen=True)
class KnockOutConcept(WorkerRequest[_Arrays]):
    """Measure how far each logit `falls` without one concept, on some of a domain's images."""

    model: ModelAddress
    fitted: _Arrays
    concept: tuple[int, int]  # its layer's index and its number
    domain: str
    ids: list[int]


@dataclass(frozen=True)
class MapConcept(WorkerRequest[_Arrays]):
    """Compute the fields of `Attention` for one concept."""

    model: ModelAddress
    fitted: _Arrays
    concept: tuple[int, int]
    pixels: _Pixels
    margin: NDArray[np.float64]  # the weights that turn logits into a class's lead over its rivals


@dataclass(frozen=True)
class EmbedCrops(WorkerRequest[_Arrays]):
    """Compute SigLIP's `embeddings` of crops."""

    pixels: _Pixels


@dataclass(frozen=True)
class EmbedPhrases(WorkerRequest[_Arrays]):
    """Compute SigLIP's `embeddings` of phrases."""

    phrases: Sequence[str]


@dataclass(frozen=True)
class KnockOut(WorkerRequest[KnockOutAnswers]):
    """Classify a sample of a domain's labelled images with each set of units switched off."""

    model: ModelAddress
    domain: str
    cases: Sequence[Sequence[tuple[int, int]]]  # a unit is its layer's index and its number
    kind: Units = "adapter"
    images_a_class: int = IMAGES_A_CLASS


@dataclass(frozen=True)
class EmbedImages(WorkerRequest[list[NDArray[np.float16]]]):
    """Compute each reference's features [n, d] of some images."""

    references: Sequence[tuple[Path, int | None]]  # a folder, and the size if not its own
    root: Path
    window: str
    paths: Sequence[str]
    device: str
    threads: int
    in_floats: bool = False  # a CPU takes no integers then, as when it checks a GPU


@dataclass(frozen=True)
class EmbedNames(WorkerRequest[NDArray[np.float16]]):
    """Compute the features [c, d] of classes' names, by a reference that reads text."""

    folder: Path
    names: Sequence[str]
