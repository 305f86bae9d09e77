"""What is known of a model that was trained elsewhere, apart from its weights."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from cas_core.settings.base import Settings, key_of
from cas_core.settings.measurements import Fold
from cas_core.settings.models import Build, Filter, LearnerSpec, Rounding
from cas_core.settings.names import Sites
from cas_core.settings.presets import recipe_for

Mean = Annotated[tuple[float, ...], Field(min_length=3, max_length=3)]
Std = Annotated[tuple[PositiveFloat, ...], Field(min_length=3, max_length=3)]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A study keeps a checkpoint as its backbone's weights, and entries with these two prefixes.
KEPT_HEAD = "cas_head."  # the classifier, as one linear layer
KEPT_EXTRA = "cas_extra."  # what else its state dict held, for an export under its own keys
_LONGEST_NAME = 40  # within a model's id
# No mean or deviation of values in 0..1 is as large, and none of values in 0..255 as small.
_LARGEST_ON_UNIT_SCALE = 2

Pooling = Literal["avg", "max", "avgmax", "catavgmax", "token"]
ChannelOrder = Literal["rgb", "bgr"]


class CheckpointOptions(Settings):
    """What the user said about how to read a checkpoint. The rest is left to the file."""

    backbone: str | None = None
    usual_backbone: str | None = None  # if the file names none either
    image_size: PositiveInt | None = None
    ignored: tuple[str, ...] = ()
    pooling: Pooling | None = None
    ema: bool = False
    channels: ChannelOrder | None = None
    threshold: float | None = None  # of a model with one output
    factory: Build | None = None
    scheme: Sites = "late"
    sites: tuple[str, ...] = ()

    def usual_size(self, backbone: str | None) -> int:
        """Return the input size to use when the checkpoint gives none."""
        return self.image_size or recipe_for("paper", backbone or "").preprocessing.size


class SavedEntry(NamedTuple):
    """Where one entry of a checkpoint lies among the tensors that a study keeps."""

    tensor: str
    start: int  # within the flattened tensor, since q, k and v may have been joined
    shape: tuple[int, ...]
    dtype: str


class SavedLayer(NamedTuple):
    """A linear layer of a checkpoint. The kept head is the sum of such layers times `share`."""

    state_dict: str
    weight: str  # its key; the bias, if there is one, lies beside it
    share: float
    column: int  # of the kept head, at which this layer's inputs begin


class SavedKeys(Settings):
    """How to write a checkpoint's state dict again, under the keys that it had."""

    state_dicts: dict[str, dict[str, SavedEntry]]  # by their place in the file; mostly one
    head: tuple[SavedLayer, ...]  # empty where the last layer is more than a weight and a bias
    from_transformers: bool = False  # then `from_pretrained` may have to rename the keys


class CheckpointFacts(Settings):
    """What a model says of itself. A checkpoint's is the header of its weights in the study."""

    backbone: str
    build: Build = Build()
    averaged: bool = False  # its weights are the moving average
    outputs: NonNegativeInt = 0
    threshold: float | None = None  # of a single output; the kept head has it built in
    image_size: PositiveInt = 224
    crop: bool = False  # this and the next three are as in `Preprocessing`
    crop_share: PositiveFloat = 1.0
    filter: Filter = "bilinear"
    rounding: Rounding = "none"
    mean: Mean = IMAGENET_MEAN
    std: Std = IMAGENET_STD
    classes: tuple[str, ...] = ()  # in the order of the outputs
    class_list: str | None = None  # the name of a file that holds them
    natural_order: bool = False  # timm sorts class folders without case, and 2 before 10
    # DomainBed numbers the domains in alphabetical order.
    held_out: tuple[int, ...] | None = None
    source_count: int | None = None
    trained_on: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    told_by: dict[str, str] = Field(default_factory=dict)  # a field → where it was read
    library: str = ""  # whose usual settings stand in for those that were not saved
    unclear: dict[str, str] = Field(default_factory=dict)  # a field → why a flag must give it
    saved_keys: SavedKeys | None = None
    notes: tuple[str, ...] = ()  # on how its weights were read
    stamp: str = ""  # of the files that were read, and of what was asked


class Added(Settings):
    """How an added model was read. Its objective, regularizer and seed are unknown."""

    name: str
    mean: Mean
    std: Std
    outputs: tuple[NonNegativeInt, ...]  # the model's output for each of the fold's classes
    validated: bool = False  # the user named its validation images
    live_sites: tuple[str, ...] = ()  # set for a module from Python, whose weights are not kept
    assumed: tuple[str, ...] = ()  # how it was read, in sentences


def is_on_byte_scale(*values: Sequence[float]) -> bool:
    """Return whether means and deviations are of pixels in 0..255, rather than in 0..1."""
    return any(number > _LARGEST_ON_UNIT_SCALE for numbers in values for number in numbers)


def added_key(added: Added, spec: LearnerSpec, fold: Fold, target: str | None) -> str:
    """Return the end of a model's id. It omits the name, so a renamed file is the same model."""
    return key_of(added.replace(name="", assumed=()), spec, fold, target)[:8]


def added_id(name: str, key: str) -> str:
    """Return a model's id: its name in a form that suits a folder, and its key."""
    readable = re.sub(r"[^a-z0-9]+", "_", name.lower())[:_LONGEST_NAME].strip("_")
    return f"{readable or 'model'}-{key}"
