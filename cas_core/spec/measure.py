"""What a measurement is taken on and how, and how circuits are cut from it."""

from typing import Literal

from pydantic import Field, PositiveInt

from cas_core.spec.base import Settings
from cas_core.spec.names import Effect, KernelName, Mode


class Shift(Settings):
    """A built-in change of style at a strength from 0 (none) to 1."""

    kind: Literal["amplitude", "blur", "noise", "edges"]
    strength: float = Field(ge=0, le=1)


class ImageSet(Settings):
    """Some of one domain's images. A shifted set is never a source."""

    domain: str
    split: Literal["train", "val", "all"]
    shift: Shift | None = None


class Extraction(Settings):
    """How an effect table is measured."""

    mode: Mode = "exact"
    effect: Effect = "logit"
    images_per_class: PositiveInt = 64
    k_max: PositiveInt = 64
    groups: PositiveInt = 4
    edge_dtype: Literal["float32", "float16"] = "float32"
    subset: float = Field(1.0, gt=0, le=1)  # the seeded share of units that `exhaustive` ablates


class Setting(Settings):
    """The choices that need no network: which table is read, how it is pruned and compared."""

    k: PositiveInt = 30
    epsilon: float = Field(1e-4, ge=0)
    kernel: KernelName = "treelet"
    effect: Effect = "logit"
