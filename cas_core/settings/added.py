"""What is known of a model that was trained elsewhere, apart from its weights."""

import re
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from cas_core.settings.base import Settings, key_of
from cas_core.settings.measurements import Fold
from cas_core.settings.models import Build, LearnerSpec
from cas_core.settings.names import Sites
from cas_core.settings.presets import recipe_for

Mean = Annotated[tuple[float, ...], Field(min_length=3, max_length=3)]
Std = Annotated[tuple[PositiveFloat, ...], Field(min_length=3, max_length=3)]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LONGEST_NAME = 40
KEPT_HEAD = "cas_head."  # the classifier, among the weights that a study keeps

Pooling = Literal["avg", "max", "avgmax", "catavgmax", "token"]


class CheckpointOptions(Settings):
    """What the user said about how to read a checkpoint. The rest is left to the file."""

    backbone: str | None = None
    usual_backbone: str | None = None  # if the file names none either
    image_size: PositiveInt | None = None
    ignored: tuple[str, ...] = ()
    pooling: Pooling | None = None
    ema: bool = False
    factory: Build | None = None
    scheme: Sites = "late"
    sites: tuple[str, ...] = ()

    def usual_size(self, backbone: str | None) -> int:
        return self.image_size or recipe_for("paper", backbone or "").preprocessing.size


class CheckpointFacts(Settings):
    """What a model says of itself. A checkpoint's is the header of its weights in the study."""

    backbone: str
    build: Build = Build()
    averaged: bool = False  # its weights are the moving average
    outputs: NonNegativeInt = 0
    image_size: PositiveInt = 224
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
    notes: tuple[str, ...] = ()  # on how its weights were read
    stamp: str = ""  # of the files that were read, and of what was asked


class Added(Settings):
    """It stands in for the model's objective, regularizer and seed, which are unknown."""

    name: str
    mean: Mean
    std: Std
    outputs: tuple[NonNegativeInt, ...]  # the model's output for each of the fold's classes
    validated: bool = False  # the user named its validation images
    live_sites: tuple[str, ...] = ()  # set for a module from Python, whose weights are not kept
    assumed: tuple[str, ...] = ()  # how it was read, in sentences


def added_key(added: Added, spec: LearnerSpec, fold: Fold, target: str | None) -> str:
    """The end of the model's id. It leaves out the name, so a renamed file is the same model."""
    return key_of(added.replace(name="", assumed=()), spec, fold, target)[:8]


def added_id(name: str, key: str) -> str:
    readable = re.sub(r"[^a-z0-9]+", "_", name.lower())[:_LONGEST_NAME].strip("_")
    return f"{readable or 'model'}-{key}"
