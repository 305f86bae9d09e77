"""What a measurement is taken on and how, and how circuits are cut from it."""

from typing import Literal

from pydantic import Field, PositiveInt

from cas_core.spec.base import Settings, key_of
from cas_core.spec.kernels import KernelName
from cas_core.spec.learner import Held
from cas_core.spec.names import Effect, Mode, ShiftKind, Units


class Shift(Settings):
    """A built-in change of style at a strength from 0 (none) to 1."""

    kind: ShiftKind
    strength: float = Field(ge=0, le=1)


RESTYLED = Shift(kind="mixed", strength=1)  # what the `recommended` score is measured under
FAIR_EFFECT: Effect = "logit_mean"  # and what `cas_fair` is measured by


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
    groups: Held = 4
    edge_dtype: Literal["float32", "float16"] = "float32"
    precision: Literal["float32", "bfloat16"] = "float32"  # bfloat16 needs hardware that has it
    subset: float = Field(default=1.0, gt=0, le=1)  # the share of units that `exhaustive` ablates
    # The default means a model's scored units, which without adapters are channels.
    units: Units = Field(default="adapter", exclude_if=lambda value: value == "adapter")

    @property
    def method(self) -> "Extraction":
        """These settings less those that one pool may mix: the effect, and how much is stored."""
        return self.model_copy(update={"effect": "logit", "k_max": 64, "edge_dtype": "float32"})


class Setting(Settings):
    """The choices that need no network: which table is read, how it is pruned and compared."""

    k: PositiveInt = 30
    epsilon: float = Field(default=1e-4, ge=0)
    kernel: KernelName = "treelet"
    effect: Effect = "logit"


MeasurementKind = Literal[
    "predictions",
    "features",
    "effects",
    "screen",  # first-order node effects of every unit, and no edges
    "activations",
    "sufficiency",
    "projnorm",
    "summary",
]

SUFFICIENCY_IMAGES = 4  # of each class in each source

# Raise a kind's version when the code that measures it gives other numbers.
_VERSIONS: dict[MeasurementKind, int] = {
    "predictions": 1,
    "features": 1,
    "effects": 1,
    "screen": 1,
    "activations": 1,
    "sufficiency": 1,
    "projnorm": 1,
    "summary": 1,
}


class Measurement(Settings):
    """One optional file of a model, named by all that determines it."""

    kind: MeasurementKind
    images: ImageSet
    fingerprint: str  # of the domain that the images come from
    extraction: Extraction | None = None
    setting: Setting | None = None

    @property
    def key(self) -> str:
        return key_of(_VERSIONS[self.kind], self)
