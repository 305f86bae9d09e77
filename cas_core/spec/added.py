"""What is known of a model that was trained elsewhere, apart from its weights."""

import re
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat

from cas_core.spec.base import Settings, key_of
from cas_core.spec.dataset import Fold
from cas_core.spec.learner import LearnerSpec

Mean = Annotated[tuple[float, ...], Field(min_length=3, max_length=3)]
Std = Annotated[tuple[PositiveFloat, ...], Field(min_length=3, max_length=3)]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LONGEST_NAME = 40


class Found(Settings):
    """What a model says of itself. A checkpoint's is the header of its weights in the study."""

    backbone: str
    outputs: NonNegativeInt = 0
    mean: Mean = IMAGENET_MEAN
    std: Std = IMAGENET_STD
    # DomainBed numbers the domains in alphabetical order.
    held_out: tuple[int, ...] | None = None
    source_count: int | None = None


class Added(Settings):
    """It stands in for the learner's objective, regularizer and seed, which are unknown."""

    name: str
    mean: Mean
    std: Std
    outputs: tuple[NonNegativeInt, ...]  # the model's output for each of the fold's classes
    validated: bool = False  # the user named its validation images
    live_sites: tuple[str, ...] = ()  # set for a module from Python, whose weights are not kept


def added_key(added: Added, spec: LearnerSpec, fold: Fold, target: str | None) -> str:
    """The end of the learner's id. It leaves out the name, so a renamed file is the same model."""
    return key_of(added.replace(name=""), spec, fold, target)[:8]


def added_id(name: str, key: str) -> str:
    readable = re.sub(r"[^a-z0-9]+", "_", name.lower())[:_LONGEST_NAME].strip("_")
    return f"{readable or 'model'}-{key}"
