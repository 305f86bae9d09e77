"""The units that a model's head reads, on the sources' images and on a new domain's.

The head is linear, so a unit adds its value times its weight to each logit. The response R, the
explanation of a fall and the faithfulness of a circuit are all sums of such terms. They need no
network, and they share what this module loads.

The units are the model's concepts once those are learned, and until then the channels of its
features. An image counts for a class by its label or, without one, by the estimate's probability.
It is never grouped by the model's own answer, which is the very thing in doubt.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.units import feature_ids
from cas_core.errors import Undefined
from cas_core.estimates.class_report import FEWEST_OF_A_CLASS, class_report, class_weights
from cas_core.metrics import Matrix
from cas_core.study import memo
from cas_core.study.concepts import concepts_file, read_concepts
from cas_core.study.learner import Learner
from cas_core.study.memo import Stamp, cached
from cas_core.study.reader import StudyReader

HeadKind = Literal["concepts", "backbone"]
Ids = NDArray[np.int64]

LEAST_FALL = 0.05  # in recall. A smaller one is a few images, and is not worth explaining
# Of a domain, so that the values fit in memory. A model of many classes gets this many a class.
_MOST_IMAGES, _IMAGES_A_CLASS = 4096, 30


@dataclass(frozen=True, eq=False)
class UnitValues:
    """The values of m units on n images, with the model's logits for its c classes."""

    ids: Ids
    domains: NDArray[np.str_]
    values: NDArray[np.float32]  # [n, m]
    logits: NDArray[np.float32]  # [n, c]
    membership: Matrix  # [n, c]: how far each image counts for each class
    answers: Ids  # that are scored: see `Learner.fair_answers`

    @cached_property
    def counts(self) -> Matrix:
        """The images of each class. An estimated count is a fraction."""
        return self.membership.sum(axis=0)

    @cached_property
    def class_means(self) -> Matrix:
        """Each unit's mean on each class, [c, m]."""
        return self.mean_by_class(self.values)

    @cached_property
    def confusion(self) -> Matrix:
        """The share of each class's images (rows) that gets each answer (columns)."""
        return self.mean_by_class(np.eye(len(self.counts))[self.answers])

    @property
    def recall(self) -> Matrix:
        """Each class's recall."""
        return self.confusion.diagonal()

    def mean_by_class(self, rows: NDArray[np.floating]) -> Matrix:
        """Return each class's mean of `rows` [n, …], or NaN for a class with no whole image."""
        return self.membership.T @ rows / np.where(self.counts >= 1, self.counts, np.nan)[:, None]

    def rivals(self, cls: int) -> Matrix:
        """Return the share of a class's mistakes that goes to each class.

        Where it has no mistake, the classes that came second stand in.
        """
        is_other = np.arange(len(self.counts)) != cls
        mistakes = self.confusion[cls] * is_other
        if not mistakes.any():
            second = np.where(is_other, self.logits, -np.inf).argmax(axis=1)
            mistakes = np.bincount(second, self.membership[:, cls], len(is_other))
        return mistakes / mistakes.sum()

    def select(self, rows: NDArray) -> "UnitValues":
        """Return some of the images."""
        return UnitValues(**{name: getattr(self, name)[rows] for name in self.__dataclass_fields__})


@dataclass(frozen=True, eq=False)
class HeadUnits:
    """A head's units on the images that its circuits are chosen on, and on new ones."""

    kind: HeadKind
    ids: Sequence[str]
    weight: Matrix  # [c, m], centred over classes: what is added to all logits changes no answer
    source: UnitValues
    new: UnitValues
    estimated: bool = False  # whether the new images' classes come from the estimate

    @property
    def noun(self) -> str:
        """What one of the units is called."""
        return "concept" if self.kind == "concepts" else "channel"

    @cached_property
    def usual(self) -> Matrix:
        """μ: each unit's mean on the source images."""
        return self.source.values.mean(axis=0, dtype=np.float64)

    @cached_property
    def support(self) -> Matrix:
        """What each unit adds to each class's logit on that class's source images, [c, m]."""
        return np.nan_to_num(self.weight * (self.source.class_means - self.usual))

    @cached_property
    def falls(self) -> Matrix:
        """Each class's fall in recall, or NaN where it has too few new images to tell."""
        falls = self.source.recall - self.new.recall
        return np.where(self.new.counts >= FEWEST_OF_A_CLASS, falls, np.nan)

    @property
    def worst_class(self) -> int | None:
        """The class whose recall falls most, or None if none falls."""
        return self.worst_among(np.ones(len(self.falls), bool))

    def worst_among(self, classes: NDArray[np.bool_]) -> int | None:
        """Return the marked class whose recall falls most, or None if none of them falls."""
        falling = classes & (self.falls >= LEAST_FALL)
        return int(np.where(falling, self.falls, 0).argmax()) if falling.any() else None

    def circuits(self, k: int) -> NDArray[np.bool_]:
        """Return each class's circuit, [c, m]: the K units that support it most."""
        return self._ranks < k

    def circuit_logits(self, images: UnitValues, k: int) -> Matrix:
        """Return each class's logit [n, c] from its circuit alone, with other units at μ."""
        drives = (images.values - self.usual) @ (self.weight * self.circuits(k)).T
        return self.source.logits.mean(axis=0) + drives

    @cached_property
    def _ranks(self) -> NDArray[np.intp]:
        return np.argsort(-self.support, axis=1, kind="stable").argsort(axis=1)


def head_units(
    study: StudyReader,
    learner: Learner,
    domain: str,
    sources: Sequence[str] | None = None,
    kind: HeadKind | None = None,
) -> HeadUnits:
    """Return a model's units on a domain, beside those on `sources`, by default all of its own.

    Without a `kind` they are concepts where those have been learned, and channels elsewhere.
    """
    names = [*(sources or learner.fold.sources), domain]
    classes = [(name, *class_weights(study, learner, name)) for name in names]
    estimated = class_report(study, learner, domain).has_estimated_classes
    is_learned_on = domain not in learner.fold.sources and {*names[:-1]} <= {*learner.fold.sources}
    file = concepts_file(study, learner, domain) if is_learned_on else None
    if file and kind != "backbone":
        with suppress(Undefined):  # channels stand in for a damaged file until it is learned again
            return _concepts(learner, file, classes, estimated)
    if kind == "concepts":
        raise Undefined(
            f"The concepts of {learner.id} have not been learned for these domains. `cas explain` "
            "learns them for the sources and a new domain."
        )
    return _channels(learner, classes, estimated)


@cached()
def _channels(
    learner: Learner, classes: Sequence[tuple[str, Ids, Matrix]], estimated: bool
) -> HeadUnits:
    parts = []
    for domain, ids, membership in classes:
        stored = learner.features(domain)
        rows = np.flatnonzero(np.isin(ids, stored.ids[: most_images(learner)]))
        parts.append(_values(learner, domain, ids[rows], stored.of(ids[rows]), membership[rows]))
    weight = learner.features(classes[0][0]).weight  # each domain's file has the same head
    return _head_units("backbone", feature_ids(learner), weight, parts, estimated)


@cached()
def _concepts(
    learner: Learner, file: Stamp, classes: Sequence[tuple[str, Ids, Matrix]], estimated: bool
) -> HeadUnits:
    concepts, parts = memo.read(file, read_concepts), []
    for domain, ids, membership in classes:
        rows = concepts.rows_of(domain, ids)
        values = concepts.measured["values"][rows[rows >= 0], concepts.head]
        parts.append(_values(learner, domain, ids[rows >= 0], values, membership[rows >= 0]))
    weight = concepts.fitted["weight"]
    return _head_units("concepts", concepts.ids[concepts.head], weight, parts, estimated)


def most_images(learner: Learner) -> int:
    """Return how many images of a domain are read. Ids are hashes, so the first are a fair draw."""
    return max(_MOST_IMAGES, _IMAGES_A_CLASS * len(learner.classes))


def _values(
    learner: Learner, domain: str, ids: Ids, values: NDArray[np.float32], membership: Matrix
) -> UnitValues:
    predictions = learner.predictions(domain)
    distinct, first = np.unique(predictions.ids, return_index=True)
    rows = first[np.searchsorted(distinct, ids)]
    logits, answers = predictions.logits[rows], learner.fair_answers(domain)[rows]
    return UnitValues(ids, np.full(len(ids), domain), values, logits, membership, answers)


def _head_units(
    kind: HeadKind,
    ids: Sequence[str],
    weight: NDArray[np.floating],
    parts: Sequence[UnitValues],
    estimated: bool,
) -> HeadUnits:
    """Return the units with the last of `parts` as the new images, and the rest as the sources."""
    *sources, new = parts
    fields = UnitValues.__dataclass_fields__
    source = UnitValues(**{x: np.concatenate([getattr(s, x) for s in sources]) for x in fields})
    centred = weight - weight.mean(axis=0, dtype=np.float64)
    return HeadUnits(kind, ids, centred, source, new, estimated)
