"""Which part of a data set is used and how it is read, and the fold that a model is trained in."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from cas_core.spec.base import Settings
from cas_core.spec.names import choose

ROLES = ("path", "class", "domain", "split")
NO_COLUMN = "none"  # as in `--column domain=none`
AUTO, FULL = "auto", "full"  # windows: each image's own range, and the range of its type


def _window(typed: Any) -> str:
    """In one spelling, since it goes into images' ids."""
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
