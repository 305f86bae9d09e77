"""What a job costs, whatever the machine: arithmetic, passes through the network, and bytes."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from cas_core.data.catalog import Catalog
from cas_core.jobs.planning.tasks import Job
from cas_core.spec.backbones import backbone_cost
from cas_core.spec.measure import SUFFICIENCY_IMAGES, Extraction, Measurement
from cas_core.spec.pool import pretraining_key

# The images in each split of a domain, by the domain's fingerprint.
Sizes = dict[str, Counter[str]]

_VALIDATIONS = 6
_PRETRAINING_BATCH = 48
_BATCH = 32
_WEIGHT_BYTES_PER_GFLOP = 12e6  # at 224 px; near enough for ResNets, ViTs and MobileNets
_SHORTLIST = 1.3  # times k_max, for `exact`
_LINEAR_SHARE = 0.7  # of an ablation, for one unit's first-order edges
_ABLATION_SHARE = 0.25  # of the passes after a site that ablating one of its units takes


@dataclass(frozen=True)
class Work:
    gflop: float = 0
    passes: float = 0  # each has an overhead, which outweighs a small network's arithmetic
    decodes: float = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(*(ours + vars(other)[name] for name, ours in vars(self).items()))

    def __mul__(self, times: float) -> "Work":
        return Work(*(value * times for value in vars(self).values()))


def sizes_of(catalogs: Iterable[Catalog]) -> Sizes:
    return {
        catalog.fingerprints[str(domain)]: Counter(splits.value_counts().to_dict())
        for catalog in catalogs
        for domain, splits in catalog.images.groupby("domain")["split"]
    }


class Cost:
    def __init__(self, job: Job, sizes: Sizes) -> None:
        self.job, self._sizes = job, sizes
        self._spec = spec = job.record.spec
        self._recipe = recipe = spec.recipe
        self._classes = len(job.record.fold.classes)
        self._sources = sum((sizes[f] for f in job.record.fold.fingerprints), Counter[str]())
        self._backbone = cost = backbone_cost(
            spec.backbone, recipe.sites, recipe.preprocessing.size
        )
        self._widths = [max(1, width // (spec.ratio or 1)) for width in cost.site_widths]
        # Where the channels double the side halves, so every adapter costs what the first does.
        adapters = len(self._widths) * cost.prefix_bytes * self._widths[0] / 1e9
        self._suffix = cost.suffix_gflops + (adapters if spec.ratio else 0)
        self._shares_prefix = spec.ratio is not None and recipe.sites == "late"
        self._forward = self._suffix + (0 if self._shares_prefix else cost.prefix_gflops)
        self._intervenes = spec.objective == "cirl" and spec.cirl.intervention

    def stages(self) -> dict[str, Work]:
        """The job's own work, by stage."""
        stages = {"training": self._training()} if self.job.untrained else {}
        for what in self.job.missing:
            stages[what.kind] = stages.get(what.kind, Work()) + self._measuring(what)
        return stages

    def pretraining(self) -> Work:
        """Done once for all the learners with this prefix."""
        if not pretraining_key(self._spec, self.job.record.fold):
            return Work()
        whole = self._backbone.prefix_gflops + self._backbone.suffix_gflops
        return Work(3 * whole * _PRETRAINING_BATCH, 6) * self._recipe.pretrain_steps

    def shards(self) -> dict[tuple[object, ...], int]:
        """The images that go to the cache, in sets that other jobs may share."""
        fingerprints = self.job.record.fold.fingerprints
        sets: dict[tuple[object, ...], int] = {
            (what.fingerprint, what.images.shift): self._sharded_images(what)
            for what in self.job.missing
        }
        if self.job.untrained:
            sets |= {(each, None): self._sizes[each].total() for each in fingerprints}
            copies = self._recipe.copies * self._sources["train"] * self._trains_on_shards
            sets["augmented", fingerprints] = copies * (self._recipe.augment == "cached")
            sets["intervened", fingerprints] = copies * self._intervenes
        return sets

    @property
    def sharding(self) -> Work:
        """For one image."""
        return Work(self._backbone.prefix_gflops * self._shares_prefix, 1 / _BATCH, 1)

    @property
    def shard_bytes(self) -> int:
        """For one image: activations in float16, or pixels."""
        pixels = 3 * self._recipe.preprocessing.size**2
        return self._backbone.prefix_bytes // 2 if self._shares_prefix else pixels

    def file_bytes(self) -> list[int]:
        weights = [self._weight_bytes()] if self.job.untrained else []
        return weights + [self._measurement_bytes(what) for what in self.job.missing]

    @property
    def _trains_on_shards(self) -> bool:
        return self._shares_prefix and self._recipe.augment != "fresh"

    def _training(self) -> Work:
        recipe = self._recipe
        batch = recipe.batch_size * len(self.job.record.fold.sources)
        steps = recipe.steps or recipe.epochs * math.ceil(self._sources["train"] / batch)
        prefix = 0 if self._trains_on_shards else self._backbone.prefix_gflops
        # A backward pass costs what a forward pass does, and as much again for weights that train.
        image = 2 * self._suffix + prefix if self._spec.ratio else 3 * self._forward
        views = 1 + self._intervenes
        validated = self._sources["val"] * (_VALIDATIONS if recipe.steps else recipe.epochs + 1)
        return Work(image * batch, 3) * views * steps + self._predicting(validated)

    def _predicting(self, images: int) -> Work:
        return Work(self._forward * images, 3 + images / _BATCH)

    def _measuring(self, what: Measurement) -> Work:
        if what.kind == "projnorm":
            return self._training()
        if what.extraction is None:
            return self._predicting(self._images(what))
        if what.kind == "sufficiency":
            return self._predicting(SUFFICIENCY_IMAGES * self._classes) * (self._classes + 2)
        sites = len(self._widths)
        reruns = sum(
            _ablated(what.extraction, width) * (sites - 1 - site) / (sites - 1)
            for site, width in enumerate(self._widths)
        )
        image = self._forward + self._suffix * (1 + _ABLATION_SHARE * reruns)
        return Work(image * self._images(what), 3 * sites * self._classes)

    def _sharded_images(self, what: Measurement) -> int:
        shifted = what.images.shift is not None
        return (
            self._sizes[what.fingerprint]["val"]
            if shifted
            else self._sizes[what.fingerprint].total()
        )

    def _images(self, what: Measurement) -> int:
        splits = self._sizes[what.fingerprint]
        if what.extraction:
            return min(splits.total(), what.extraction.images_per_class * self._classes)
        return splits.total() if what.images.split == "all" else splits[what.images.split]

    def _weight_bytes(self) -> int:
        channels = self._backbone.site_widths
        head = 4 * self._classes * channels[-1]
        if self._spec.ratio:
            return head + 8 * sum(c * w for c, w in zip(channels, self._widths, strict=True))
        whole = backbone_cost(self._spec.backbone, "late", 224)
        return head + int((whole.prefix_gflops + whole.suffix_gflops) * _WEIGHT_BYTES_PER_GFLOP)

    def _measurement_bytes(self, what: Measurement) -> int:
        settings, units = what.extraction, sum(self._widths)
        if what.kind != "effects" or settings is None:
            return self._images(what) * (16 + 4 * self._classes)
        kept = [min(settings.k_max, width) for width in self._widths]
        edges = sum(a * b for a, b in pairwise(kept))
        table = 4 * units + edges * (4 if settings.edge_dtype == "float32" else 2)
        activations = 4 * (units + self._backbone.site_widths[-1])
        return settings.groups * self._classes * table + self._images(what) * activations


def _ablated(settings: Extraction, width: int) -> float:
    return {
        "exact": min(_SHORTLIST * settings.k_max, width),
        "linear": _LINEAR_SHARE * min(settings.k_max, width),
        "exhaustive": settings.subset * width,
    }[settings.mode]
