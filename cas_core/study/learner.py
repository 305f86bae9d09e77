"""A model as one pool measures it: its record and its stored measurements.

How much an effect table holds, remembered apart from the table, which may be huge.

How far a study's models have come.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.data.splits import image_set
from cas_core.errors import Undefined
from cas_core.settings.base import key_of
from cas_core.settings.measurements import Extraction, Fold, ImageSet, Measurement, MeasurementKind
from cas_core.settings.models import LearnerSpec
from cas_core.settings.names import Effect, Units
from cas_core.settings.plugins import lacking_factory
from cas_core.study import memo
from cas_core.study.effects import EffectTable
from cas_core.study.files import DamagedFile, read_arrays
from cas_core.study.folders import LearnerFolder
from cas_core.study.measurements import (
    Features,
    Predictions,
    Sample,
    read_features,
    read_predictions,
    read_sample,
    read_table,
)
from cas_core.study.memo import DerivedCache, Stamp, cached
from cas_core.study.records import Failure, LearnerRecord

# A model can be ranked once its sources are measured, which is before its other domains are.
Stage = Literal["waiting", "ranked", "finished", "failed"]


@dataclass(frozen=True, eq=False)
class Learner:
    """Whatever has not been measured raises `Undefined` with the reason."""

    folder: LearnerFolder
    record: LearnerRecord
    method: Extraction | None  # None for a model that was run without circuits
    files: Mapping[Measurement, Stamp]  # of the data as it is now, and of this method
    domains: tuple[str, ...]  # sources, held-out and assessed
    trained: bool
    failure: Failure | None
    cache: DerivedCache
    backbone_files: Mapping[Measurement, Stamp] = field(default_factory=dict)  # as `files`
    adapter_view: "Learner | None" = None  # set in the view of the backbone's units

    @property
    def id(self) -> str:
        return self.folder.id

    @cached_property
    def cache_key(self) -> str:
        """It differs once any of the model's results does."""
        state = self.record, self.method, self.domains, self.trained, self.failure
        files = sorted({*self.files.values(), *self.backbone_files.values()})
        return key_of(str(self.folder.path), files, state, self.units)

    @property
    def units(self) -> Units:
        return "backbone" if self.adapter_view or self.spec.ratio is None else "adapter"

    @property
    def scored(self) -> "Learner":
        """The view that pools hold, and that has a CAS."""
        return self.adapter_view or self

    def with_units(self, units: Units) -> "Learner":
        """The same model, with circuits of these units. Without adapters it has only one kind."""
        scored = self.scored
        return scored._backbone_view if units == "backbone" and self.spec.ratio else scored

    @property
    def spec(self) -> LearnerSpec:
        return self.record.spec

    @property
    def fold(self) -> Fold:
        return self.record.fold

    @property
    def target(self) -> str | None:
        return self.record.target

    @property
    def held_out(self) -> str:
        if self.target is None:
            raise Undefined("No domain is held out.")
        return self.target

    @property
    def classes(self) -> tuple[str, ...]:
        return self.fold.classes

    @property
    def objective(self) -> str | None:
        """Unknown for an added model, whose spec only holds the default."""
        return None if self.record.added else self.spec.objective

    @property
    def unit_kind(self) -> Literal["adapter", "channel"]:
        return "channel" if self.units == "backbone" else "adapter"

    @property
    def sources_first(self) -> list[str]:
        """The sources, then the domains that are no part of the score."""
        return list(dict.fromkeys([*self.fold.sources, *self.domains]))

    @property
    def source_pairs(self) -> list[tuple[str, str]]:
        return list(combinations(self.fold.sources, 2))

    @cached_property
    def adapted_to(self) -> NDArray[np.int64]:
        """The ids of the images that a repair was fitted to."""
        if not self.record.repaired:
            return np.zeros(0, np.int64)
        path = self.folder.repair_path
        try:
            return read_arrays(path)["used"]
        except (FileNotFoundError, DamagedFile) as lost:
            raise Undefined(f"Its file {path.name} is lost. Run `cas repair` again.") from lost

    def has_seen(self, domain: str) -> bool:
        repaired = self.record.repaired
        return domain in self.fold.sources or bool(repaired and repaired.domain == domain)

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        """The kinds of effect that have been measured."""
        tables = (m.extraction for m in self.files if m.kind != "screen")
        return tuple(dict.fromkeys(each.effect for each in tables if each))

    @cached_property
    def summary(self) -> Measurement | None:
        """Only an abridged model has one."""
        return next((each for each in self.files if each.kind == "summary"), None)

    def find(
        self, kind: MeasurementKind, images: str | ImageSet, effect: Effect = "logit"
    ) -> Stamp:
        """The file of a measurement; of several effect tables, the one that keeps most units."""
        wanted = image_set(self.fold, images) if isinstance(images, str) else images
        if stamp := self._index.get((kind, wanted, effect)):
            return stamp
        if self.failure:
            raise Undefined(f"Failed: {self.failure.message}")
        if not self.trained:
            raise Undefined("Not trained yet.")
        if kind == "effects" and self.method is None:
            raise Undefined("It was run without circuits.")
        if kind in ("effects", "activations") and self.adapter_view:
            where = f" on {wanted.domain!r}" + f" for the effect {effect!r}" * (effect != "logit")
            raise Undefined(f"Its backbone's circuits{where} have not been measured.")
        which = "" if effect == "logit" else f" for the effect {effect!r}"
        which += " under a shift" * bool(wanted.shift)
        reason = f"Its {kind} on {wanted.domain!r}{which} have not been measured yet."
        raise Undefined(" ".join(filter(None, [reason, lacking_factory(self.spec.build)])))

    def has(self, kind: MeasurementKind, domain: str) -> bool:
        return (kind, image_set(self.fold, domain), "logit") in self._index

    def predictions(self, images: str | ImageSet) -> Predictions:
        """The images that a repair was fitted to lose their labels: no accuracy may count them."""
        found = memo.read(self.find("predictions", images), read_predictions)
        if not self.record.repaired:
            return found
        return replace(
            found, labels=np.where(np.isin(found.ids, self.adapted_to), -1, found.labels)
        )

    def features(self, images: str | ImageSet) -> Features:
        return memo.read(self.find("features", images), read_features)

    def table(self, images: str | ImageSet, effect: Effect = "logit") -> EffectTable:
        return memo.read(self.find("effects", images, effect), read_table)

    def sample(self, images: str | ImageSet) -> Sample:
        return memo.read(self.find("activations", images), read_sample)

    def accuracy(self, images: str | ImageSet) -> float:
        found = self.predictions(images)
        labelled = found.labels >= 0
        if not labelled.any():
            raise Undefined("No labelled image is left to measure accuracy on.")
        return float(np.mean(found.logits[labelled].argmax(axis=1) == found.labels[labelled]))

    def source_accuracy(self) -> float:
        """Validation accuracy, with every source domain counting alike."""
        return float(np.mean([self.accuracy(source) for source in self.fold.sources]))

    def target_accuracy(self) -> float:
        return self.accuracy(self.held_out)

    @cached_property
    def _backbone_view(self) -> "Learner":
        shared = {m: x for m, x in self.files.items() if not m.extraction and m.kind != "summary"}
        return replace(
            self,
            method=self.method and self.method.replace(units="backbone"),
            files={**shared, **self.backbone_files},
            adapter_view=self,
        )

    @cached_property
    def _index(self) -> dict[tuple[MeasurementKind, ImageSet, Effect], Stamp]:
        by_size = sorted(self.files, key=lambda m: m.extraction.k_max if m.extraction else 0)
        return {
            (m.kind, m.images, m.extraction.effect if m.extraction else "logit"): self.files[m]
            for m in by_size
        }


@cached()
def outline(file: Stamp) -> EffectTable:
    """An effect table without its edges. It stays in memory after a large table has left."""
    return replace(memo.read(file, read_table), edges=())


class Extent(NamedTuple):
    images: NDArray[np.int64]  # of each class
    k_max: int | None
    widest: int  # the most units that a site has of one kind


@cached()
def extent(learner: Learner, domain: str, effect: Effect) -> Extent:
    table = outline(learner.find("effects", domain, effect))
    return Extent(table.counts.sum(axis=0), table.k_max, max(x.width for x in table.layers))


def stage_of(learner: Learner) -> Stage:
    if learner.failure:
        return "failed"
    kind = "effects" if learner.method else "predictions"
    measured = {each.images.domain for each in learner.files if each.kind == kind}
    if not measured >= set(learner.fold.sources):
        return "waiting"
    return "finished" if learner.target in {None, *measured} else "ranked"


def stages(learners: Iterable[Learner]) -> Counter[Stage]:
    return Counter(map(stage_of, learners))
