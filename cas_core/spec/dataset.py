"""Which part of a data set is used, and the fold that a learner is trained in."""

from pydantic import PositiveInt

from cas_core.spec.base import Settings


class DataOptions(Settings):
    domains: tuple[str, ...] = ()  # all when empty
    classes: tuple[str, ...] = ()  # all when empty
    max_per_class: PositiveInt | None = None  # in each domain
    layout: str | None = None  # settles an ambiguous folder: a kind, or levels like `class/domain`
    images: str | None = None  # the folder that the paths in lists or a manifest start from


class Fold(Settings):
    """Source domains with their classes. Nothing in it depends on a held-out image."""

    sources: tuple[str, ...]
    fingerprints: tuple[str, ...]  # of each source's images, labels and splits
    classes: tuple[str, ...]
