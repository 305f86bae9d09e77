"""What determines a measurement: which images it is taken on, and how.

`DataOptions` picks a data set's images, a `Fold` its sources, and an `ImageSet` those of one
measurement. An `Extraction` says how an effect table is measured on them, and a `Setting` how
circuits are then cut from it and compared, which needs no network.
"""

import math
import re
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from cas_core.settings.base import Held, Settings, key_of
from cas_core.settings.names import Effect, Mode, ShiftKind, Units, choose
from cas_core.settings.plugins import Registry

# Images of a class, for a noise floor: each half of fewer would give a circuit of noise alone.
FEWEST_FOR_NOISE = 8

ROLES = ("path", "class", "domain", "split", "group")
NO_COLUMN = "none"  # as in `--column domain=none`
AUTO, FULL = "auto", "full"  # windows: each image's own range, and the range of its type


@dataclass(frozen=True)
class Kernel:
    """A way to compare circuits, whose module and library load on first use.

    `code` has `similarity` and `estimated_seconds`, or names a module that does.
    """

    label: str
    code: Any

    def load(self) -> Any:
        """Return the object that has the kernel's functions."""
        return import_module(self.code) if isinstance(self.code, str) else self.code


KERNELS: Registry[Kernel] = Registry("kernel")
KernelName = Annotated[str, KERNELS]

KERNELS.register("treelet", Kernel("Treelet", "cas_core.circuits.kernels.treelet"))
KERNELS.register("random_walk", Kernel("Random walk", "cas_core.circuits.kernels.random_walk"))
KERNELS.register("transport", Kernel("Optimal transport", "cas_core.circuits.kernels.transport"))
KERNELS.register("wl", Kernel("Weisfeiler-Lehman", "cas_core.circuits.kernels.wl"))


def kernel_label(name: str) -> str:
    """Return what pages call a kernel."""
    return KERNELS.require(name).label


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
    units: Units = "adapter"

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
    # As in `Extraction`, the default means the units that a model's CAS is scored on.
    units: Units = "adapter"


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


class Measurement(Settings):
    """One optional file of a model, named by all that determines it."""

    kind: MeasurementKind
    images: ImageSet
    fingerprint: str  # of the domain that the images come from
    extraction: Extraction | None = None
    setting: Setting | None = None

    @property
    def key(self) -> str:
        """The key in the name of its file."""
        return key_of(self)


def _window(typed: Any) -> str:
    """Return a window in one spelling, since it goes into images' ids."""
    text = " ".join(map(str, typed)) if isinstance(typed, list | tuple) else str(typed)
    if text.strip().lower() in (AUTO, FULL):
        return text.strip().lower()
    try:
        low, high = map(float, re.findall(r"[^\s,;:()\[\]]+", text))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"give {AUTO}, {FULL}, or the values of black and white, as in 0,4095")
    return f"{low:.15g},{high:.15g}"


def _columns(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    roles = ("class" if str(role).lower() == "label" else str(role) for role in typed)
    names = (str(name).strip() for name in typed.values())
    columns = {choose("role", role, ROLES): name for role, name in zip(roles, names, strict=True)}
    if "" in columns.values():
        raise ValueError(f"name a column, or say {NO_COLUMN}")
    return columns


# How an image of more than eight bits is scaled: `AUTO`, `FULL`, or "LOW,HIGH".
Window = Annotated[str, BeforeValidator(_window)]
Columns = Annotated[dict[str, str], BeforeValidator(_columns)]


class DataOptions(Settings):
    """Which of a data set's images are used, and how they are read."""

    domains: tuple[str, ...] = ()  # all when empty
    classes: tuple[str, ...] = ()  # all when empty
    max_per_class: PositiveInt | None = None  # in each domain
    layout: str | None = None  # settles an ambiguous folder: a kind, or levels like `class/domain`
    images: str | None = None  # the folder that the paths in lists or a manifest start from
    columns: Columns = Field(default={})  # a table's column for some of the `ROLES`
    class_map: str | None = None  # a file of names in the data, each with its class
    window: Window | None = None  # `AUTO` when unset

    @property
    def pattern(self) -> str | None:
        """The layout, if it names levels of folders."""
        return self.layout if self.layout and re.search(r"[/\\]", self.layout) else None


class Fold(Settings):
    """Source domains with their classes. Nothing in it depends on a held-out image."""

    sources: tuple[str, ...]
    fingerprints: tuple[str, ...]  # of each source's images, labels and splits
    classes: tuple[str, ...]
