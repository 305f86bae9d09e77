"""A model as one pool measures it: its record, and the measurements that are stored of it.

A model's circuits can be measured in several kinds of unit. Whatever reads them takes the kind as
an argument, usually as `Setting.units`, and by default means the kind that CAS is scored on.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.data.splits import image_set
from cas_core.errors import Undefined
from cas_core.metrics import Integers, confusion
from cas_core.settings.base import key_of
from cas_core.settings.measurements import (
    Extraction,
    Fold,
    ImageSet,
    Measurement,
    MeasurementKind,
    Setting,
)
from cas_core.settings.models import LearnerSpec
from cas_core.settings.names import Effect, Units
from cas_core.settings.plugins import lacking_factory
from cas_core.study import memo
from cas_core.study.cache import DerivedCache
from cas_core.study.effects import EffectTable
from cas_core.study.files import Arrays, DamagedFile, read_arrays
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
from cas_core.study.memo import Stamp, cached
from cas_core.study.records import Failure, LearnerRecord

# A model can be ranked once its sources are measured, which is before its other domains are.
Stage = Literal["waiting", "ranked", "finished", "failed"]

_NO_EXTRACTION = Extraction()  # lends its defaults to the measurements that have none


@dataclass(frozen=True, eq=False)
class Learner:
    """One model of a study. Asking for what was not measured raises `Undefined` with the reason."""

    folder: LearnerFolder
    record: LearnerRecord
    method: Extraction | None  # None for a model that was run without circuits
    files: Mapping[Measurement, Stamp]  # of the data as it is now, and of this method
    domains: tuple[str, ...]  # sources, held-out and assessed
    trained: bool
    failure: Failure | None
    cache: DerivedCache

    def __eq__(self, other: object) -> bool:
        """Compare by state, since a cached result may hold the model of an earlier reader."""
        return isinstance(other, Learner) and self.cache_key == other.cache_key

    def __hash__(self) -> int:
        return hash(self.cache_key)

    @property
    def id(self) -> str:
        """The model's name in its study."""
        return self.folder.id

    @cached_property
    def cache_key(self) -> str:
        """A key that differs once any of the model's results does."""
        state = self.record, self.method, self.domains, self.trained, self.failure
        return key_of(str(self.folder.path), sorted(self.files.values()), state)

    @property
    def spec(self) -> LearnerSpec:
        """What the model is, and how it was trained."""
        return self.record.spec

    @property
    def fold(self) -> Fold:
        """The source domains and classes that it was trained on."""
        return self.record.fold

    @property
    def target(self) -> str | None:
        """Its held-out domain, if it has one."""
        return self.record.target

    @property
    def held_out(self) -> str:
        """Its held-out domain, which must exist."""
        if self.target is None:
            raise Undefined("No domain is held out.")
        return self.target

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes' names, in the order of its outputs."""
        return self.fold.classes

    @property
    def objective(self) -> str | None:
        """Its training objective. That is unknown for an added model."""
        return None if self.record.added else self.spec.objective

    @property
    def sources_first(self) -> list[str]:
        """The sources, then the domains that are no part of the score."""
        return list(dict.fromkeys([*self.fold.sources, *self.domains]))

    @property
    def source_pairs(self) -> list[tuple[str, str]]:
        """Every pair of its source domains."""
        return list(combinations(self.fold.sources, 2))

    @property
    def original_id(self) -> str:
        """Its own id or, for a repair, that of the model that it was made from."""
        return self.record.repaired.parent if self.record.repaired else self.id

    @property
    def fitted_to(self) -> Integers:
        """The ids of the images that a repair was fitted to, and has no cross-fitted answer for."""
        return self._repair.get("used", np.zeros(0, np.int64))

    def has_seen(self, domain: str) -> bool:
        """Return whether it was trained on a domain, or repaired for it."""
        repaired = self.record.repaired
        return domain in self.fold.sources or bool(repaired and repaired.domain == domain)

    def units_of(self, setting: Setting) -> Units:
        """Return the kind of unit in its circuits. Without adapters, it is the backbone."""
        return setting.units if self.spec.ratio else "backbone"

    def is_scored_on(self, units: Units) -> bool:
        """Return whether asking for these units gives the circuits that its CAS is scored on."""
        return self._stored_as(units) == "adapter"

    @property
    def puts_off_circuits(self) -> bool:
        """Whether its own domains' circuits, like any assessed domain's, wait until needed."""
        return bool(self.record.repaired or self.record.added) and not self.record.is_live

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        """The kinds of effect that have been measured in its scored units."""
        return self.effects_in("adapter")

    def effects_in(self, units: Units) -> tuple[Effect, ...]:
        """Return the kinds of effect that have been measured in these units."""
        methods = (each.extraction for each in self.files if each.kind != "screen")
        stored = self._stored_as(units)
        return tuple(dict.fromkeys(x.effect for x in methods if x and x.units == stored))

    def measurements(self, kind: MeasurementKind) -> list[Measurement]:
        """Return its stored measurements of one kind."""
        return [each for each in self.files if each.kind == kind]

    def find(
        self,
        kind: MeasurementKind,
        images: str | ImageSet,
        effect: Effect = "logit",
        units: Units = "adapter",
    ) -> Stamp:
        """Return the file of a measurement; of several effect tables, that with most units."""
        wanted = image_set(self.fold, images) if isinstance(images, str) else images
        if stamp := self._index.get((kind, wanted, effect, self._stored_as(units))):
            return stamp
        if self.failure:
            raise Undefined(f"Failed: {self.failure.message}")
        if not self.trained:
            raise Undefined("Not trained yet.")
        if kind == "effects" and self.method is None:
            raise Undefined("It was run without circuits.")
        where = f"on {wanted.domain!r}"
        if effect != "logit":
            where += f" for the effect {effect!r}"
        if not self.is_scored_on(units):
            raise Undefined(f"Its backbone's circuits {where} have not been measured.")
        if wanted.shift:
            where += " under a shift"
        if kind == "effects" and self.lacks_labels(wanted.domain):
            where += ", which need labels or an estimate of the classes,"
        what = "circuits" if kind == "effects" else kind
        reason = f"Its {what} {where} have not been measured yet."
        raise Undefined(" ".join(filter(None, [reason, lacking_factory(self.spec.build)])))

    def effects_file(self, images: str | ImageSet, setting: Setting) -> Stamp:
        """Return the effect table that circuits are cut from at this setting."""
        return self.find("effects", images, setting.effect, setting.units)

    def has(self, kind: MeasurementKind, domain: str, units: Units = "adapter") -> bool:
        """Return whether this has been measured on a domain."""
        return (kind, image_set(self.fold, domain), "logit", self._stored_as(units)) in self._index

    def lacks_labels(self, domain: str) -> bool:
        """Return whether it has predictions on a new domain in which some image has no label."""
        if domain in self.fold.sources or not self.has("predictions", domain):
            return False
        return bool(
            (memo.read(self.find("predictions", domain), read_predictions).labels < 0).any()
        )

    def predictions(self, images: str | ImageSet) -> Predictions:
        """Return its logits. No accuracy may count the `fitted_to`, so they lose their labels."""
        found = memo.read(self.find("predictions", images), read_predictions)
        if not self.record.repaired:
            return found
        return replace(found, labels=np.where(np.isin(found.ids, self.fitted_to), -1, found.labels))

    def stored_statistic(self, name: str, setting: Setting | None = None) -> NDArray[Any] | None:
        """Return a result that an example stores, or None. Give any setting that it depends on."""
        summaries = self.measurements("summary")
        if not summaries:
            return None
        value = memo.read(self.files[summaries[0]], read_arrays).get(name)
        stored = summaries[0].setting
        if value is not None and setting and stored and setting != stored:
            raise Undefined(
                f"The example keeps most models' noise only for K = {stored.k}, "
                f"ε = {stored.epsilon:g} and the {stored.kernel} kernel."
            )
        return value

    def features(self, images: str | ImageSet) -> Features:
        """Return what its head reads of each image, with the head."""
        return memo.read(self.find("features", images), read_features)

    def table(
        self, images: str | ImageSet, effect: Effect = "logit", units: Units = "adapter"
    ) -> EffectTable:
        """Return the effect table of these images."""
        return memo.read(self.find("effects", images, effect, units), read_table)

    def sample(self, images: str | ImageSet, units: Units = "adapter") -> Sample:
        """Return the images behind an effect table, with the units' activations on them."""
        return memo.read(self.find("activations", images, units=units), read_sample)

    def fair_answers(self, images: str | ImageSet) -> Integers:
        """Return the answers that its accuracy is scored on.

        They are its predictions, except on the images that a repair has learned from. There they
        come from heads that were fitted without those images.
        """
        found = self.predictions(images)
        answers = found.logits.argmax(axis=1)
        if "crossed" in self._repair:
            crossed = self._repair["crossed"]
            rows = np.isin(found.ids, crossed)
            answers[rows] = self._repair["answers"][crossed.searchsorted(found.ids[rows])]
        return answers

    def confusion(self, *domains: str) -> Integers:
        """Return the counts [true class, answer] over these domains' labelled images together."""
        classes = len(self.classes)
        counts = np.zeros((classes, classes), np.int64)
        for domain in domains:
            counts += confusion(self.predictions(domain).labels, self.fair_answers(domain), classes)
        return counts

    def accuracy(self, images: str | ImageSet) -> float:
        """Return its accuracy on the labelled ones of these images."""
        labels = self.predictions(images).labels
        if not (labels >= 0).any():
            raise Undefined("No labelled image is left to measure accuracy on.")
        return float(np.mean((self.fair_answers(images) == labels)[labels >= 0]))

    def source_accuracy(self) -> float:
        """Return its validation accuracy, with every source domain counting alike."""
        return float(np.mean([self.accuracy(source) for source in self.fold.sources]))

    def target_accuracy(self) -> float:
        """Return its accuracy on the held-out domain."""
        return self.accuracy(self.held_out)

    @cached_property
    def _repair(self) -> Arrays:
        if not self.record.repaired:
            return {}
        path = self.folder.repair_path
        try:
            return read_arrays(path)
        except (FileNotFoundError, DamagedFile) as lost:
            raise Undefined(f"Its file {path.name} is lost. Run `cas repair` again.") from lost

    def _stored_as(self, units: Units) -> Units:
        """A model without adapters has one kind of unit, which is stored as the default."""
        return units if self.spec.ratio else "adapter"

    @cached_property
    def _index(self) -> dict[tuple[MeasurementKind, ImageSet, Effect, Units], Stamp]:
        index = {}
        for each in sorted(self.files, key=lambda x: x.extraction.k_max if x.extraction else 0):
            method = each.extraction or _NO_EXTRACTION
            index[each.kind, each.images, method.effect, method.units] = self.files[each]
        return index


class Extent(NamedTuple):
    """How much an effect table holds."""

    images: NDArray[np.int64]  # of each class
    k_max: int | None
    widest: int  # the most units that a site has of one kind


@cached()
def outline(file: Stamp) -> EffectTable:
    """Return an effect table without its edges. It stays in memory after a large table has left."""
    return replace(memo.read(file, read_table), edges=())


def extent(learner: Learner, domain: str, setting: Setting) -> Extent:
    """Return how much the effect table holds that this setting reads on a domain."""
    table = outline(learner.effects_file(domain, setting))
    return Extent(table.counts.sum(axis=0), table.k_max, max(x.width for x in table.layers))


def stage_of(learner: Learner) -> Stage:
    """Return how far a model's run has come."""
    if learner.failure:
        return "failed"
    owes_circuits = learner.method and not learner.puts_off_circuits
    kind: MeasurementKind = "effects" if owes_circuits else "predictions"
    measured = {each.images.domain for each in learner.measurements(kind)}
    if not measured >= set(learner.fold.sources):
        return "waiting"
    # Circuits in a domain without labels wait for an estimate.
    is_done = learner.target in {None, *measured} or learner.lacks_labels(learner.held_out)
    return "finished" if is_done else "ranked"


def stages(learners: Iterable[Learner]) -> Counter[Stage]:
    """Return how many of the models are at each stage."""
    return Counter(map(stage_of, learners))
