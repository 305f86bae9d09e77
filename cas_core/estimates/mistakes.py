"""A model's mistakes on a domain: its confusion, and the images behind each cell.

Selective classification: the accuracy that is left once the most doubtful answers are gone.

What is left of a model's mistakes when its most doubtful images go to a person.

Two models' mistakes on one domain, by the same evidence and on the same images.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp

from cas_core.data.splits import image_set, rows_of, validation_rows
from cas_core.errors import Undefined
from cas_core.estimates.class_report import ClassReport, Ids, class_report, estimate
from cas_core.metrics import Discord, Matrix, accuracy, confusion
from cas_core.study.labels import labels_path
from cas_core.study.learner import Learner
from cas_core.study.memo import Stamp, cached
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader

Cell = tuple[int, int]  # the true class and the predicted one
Mask = NDArray[np.bool_]

# Added to a class's size when cells are ranked, so that one image of two does not come first.
_PRIOR_IMAGES = 5


Values = NDArray[np.floating]


MOST_SENT = 95  # percent. The accuracy of the last few images is mostly chance
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class Mistakes:
    class_report: ClassReport
    files: pd.DataFrame  # the catalog's row of each of the class report's images

    @property
    def is_estimated(self) -> bool:
        return self.class_report.basis == "estimated"

    @cached_property
    def true(self) -> Ids:
        """The row of the matrix that each image counts in, or -1. An estimate's is only likely."""
        return np.where(self.class_report.counted, self.class_report.likely, -1)

    @property
    def wrong(self) -> Mask:
        return (self.true >= 0) & (self.true != self.class_report.predicted)

    def in_cell(self, cell: Cell) -> Mask:
        return (self.true == cell[0]) & (self.class_report.predicted == cell[1])

    def by_doubt(self, among: Mask | None = None, falling: bool = True) -> Ids:
        """Positions of images. Equal doubts go by id, which is a fair draw."""
        found = self.class_report
        rows = np.arange(len(found.ids)) if among is None else np.flatnonzero(among)
        return rows[np.lexsort((found.ids[rows], found.doubt[rows] * (-1 if falling else 1)))]

    def images(self, rows: Ids) -> pd.DataFrame:
        """One row an image. `label` is known, and `likely` is filled in only where it is not."""
        found = self.class_report
        names = np.array([*found.learner.classes, None], object)
        labels = found.labels[rows]
        columns = {
            "label": names[labels],
            "likely": names[np.where(labels < 0, found.likely[rows], -1)],
            "predicted": names[found.predicted[rows]],
        }
        table = self.files.iloc[rows][["path"]]
        named = {name: pd.Series(x, table.index, object) for name, x in columns.items()}
        return table.assign(**named, doubt=found.doubt[rows])

    @cached_property
    def counts(self) -> Matrix:
        """The confusion, in which less than half an image is none, unless one can be shown."""
        return np.where(
            (self.class_report.confusion >= 0.5) | self._pictured, self.class_report.confusion, 0
        )

    @cached_property
    def _pictured(self) -> Mask:
        return (
            confusion(self.true, self.class_report.predicted, len(self.class_report.confusion)) > 0
        )

    @cached_property
    def shares(self) -> Matrix:
        """Of each true class's images. NaN for a class without any."""
        sizes = self.class_report.confusion.sum(axis=1, keepdims=True)
        return self.counts / np.where(sizes >= 0.5, sizes, np.nan)

    @cached_property
    def confusions(self) -> pd.DataFrame:
        """One row a cell off the diagonal, the most telling first: a large share of many images."""
        rows, columns = np.nonzero(self.counts * (1 - np.eye(len(self.counts))))
        names, images = (
            np.array(self.class_report.learner.classes, object),
            self.counts[rows, columns],
        )
        table = pd.DataFrame(
            {
                "class": names[rows],
                "predicted": names[columns],
                "images": images if self.is_estimated else images.astype(int),
                "share": self.shares[rows, columns],
            },
            pd.MultiIndex.from_arrays([rows, columns], names=["row", "column"]),
        )
        weight = images / (self.class_report.confusion.sum(axis=1)[rows] + _PRIOR_IMAGES)
        return table.iloc[np.lexsort((-weight, ~self._pictured[rows, columns]))]

    def largest(self, most: int) -> pd.DataFrame:
        """The first `confusions`, less any that only their order would keep ahead of an equal."""
        first, sizes = self.confusions.head(most), ["images", "share"]
        if len(self.confusions) <= most:
            return first
        return first[(first[sizes] != self.confusions[sizes].iloc[most]).any(axis=1)]

    def telling(self, row: int | None = None, column: int | None = None) -> Cell:
        """The most telling cell, within a row or a column if given. Else one on the diagonal."""
        if row is not None and column is not None:
            return row, column
        cells = self.confusions.index
        for level, wanted in (("row", row), ("column", column)):
            if wanted is not None:
                cells = cells[cells.get_level_values(level) == wanted]
        if len(cells):
            return int(cells[0][0]), int(cells[0][1])
        given = next((x for x in (row, column) if x is not None), self.counts.diagonal().argmax())
        return int(given), int(given)

    def featured(self, count: int, always: Sequence[int] = ()) -> list[int]:
        """Those `always` given, and the classes of the most telling cells; `count` in all."""
        worst = np.ravel(self.confusions.index[: count**2].tolist()).astype(int).tolist()
        return sorted(list(dict.fromkeys([*always, *worst, *range(len(self.counts))]))[:count])

    @cached_property
    def classes(self) -> pd.DataFrame:
        """The class report's classes with their `precision`, the lowest recall first."""
        named = self.class_report.confusion.sum(axis=0)
        precision = self.class_report.confusion.diagonal() / np.where(named >= 0.5, named, np.nan)
        return self.class_report.classes.assign(precision=precision).sort_values(
            "recall", kind="stable"
        )


def mistakes_of(
    study: StudyReader, learner: Learner, domain: str | None, estimated: bool = False
) -> Mistakes:
    """By the best evidence at hand or, if `estimated`, with the labels hidden."""
    return _mistakes(study, learner, domain, estimated, labels_stamp(study, domain))


def labels_stamp(study: StudyReader, domain: str | None) -> Stamp | None:
    """It differs once the labels that users gave do."""
    path = labels_path(study.folder, domain or "")
    return Stamp.of(path) if path.exists() else None


@cached()
def files_of(study: StudyReader, learner: Learner, domain: str | None) -> pd.DataFrame:
    """The catalog's rows in the order of the predictions. With no domain, the sources'."""
    catalog, fold = study.catalog(study.catalog_of(learner, domain)), learner.fold
    if domain is None:
        return validation_rows(catalog, fold)
    return rows_of(catalog, fold, image_set(fold, domain))


@cached()
def _mistakes(
    study: StudyReader, learner: Learner, domain: str | None, estimated: bool, _: Stamp | None
) -> Mistakes:
    found = class_report(study, learner, domain)
    if estimated and domain and found.basis != "estimated":
        found = estimate(study, learner, domain)
    return Mistakes(found, files_of(study, learner, domain))


def kept_accuracy(doubt: Values, right: Values, kept: Values) -> Values:
    """The mean of `right` [n] over the least doubtful share `kept` [m] of the images, in (0, 1].

    `right` is 0 or 1, or the chance of being right. Where the cut falls among equal doubts it
    takes their mean, so the order of the images never matters.
    """
    _, level, sizes = np.unique(doubt, return_inverse=True, return_counts=True)
    images, hits = np.r_[0, sizes.cumsum()], np.r_[0, np.bincount(level, right).cumsum()]
    taken = kept * len(doubt)
    return np.interp(taken, images, hits) / taken


def review_curve(mistakes: Mistakes) -> pd.DataFrame:
    """By the percentage of images that go to a person: the `accuracy` on those `kept`.

    `caught` is the share of all mistakes that the person gets. With labels, `best` would send
    exactly the wrong ones, and `by_confidence` those that the model itself is least sure of.
    """
    found, sent = mistakes.class_report, np.arange(MOST_SENT + 1)
    doubt, kept = found.doubt[found.counted], 1 - sent / 100
    right = 1 - doubt if mistakes.is_estimated else 1.0 - mistakes.wrong[found.counted]
    left = kept_accuracy(doubt, right, kept)
    caught = 1 - kept * (1 - left) / (1 - right.mean()) if right.mean() < 1 else np.nan
    curve = pd.DataFrame({"kept": kept, "accuracy": left, "caught": caught}, sent)
    if mistakes.is_estimated:
        return curve
    if found.witnesses and found.domain:
        unsure = _unsureness(found.learner, found.domain)
        curve["by_confidence"] = kept_accuracy(unsure[found.counted], right, kept)
    return curve.assign(best=np.minimum(right.mean() / kept, 1))


def sent_for_review(mistakes: Mistakes, percent: int) -> Ids:
    return mistakes.by_doubt()[: round(len(mistakes.class_report.ids) * percent / 100)]


@cached()
def _unsureness(learner: Learner, domain: str) -> Matrix:
    """−log of each image's highest probability."""
    logits = learner.predictions(domain).logits
    parts = np.split(logits, range(_ROWS_AT_ONCE, len(logits), _ROWS_AT_ONCE))
    return np.concatenate([logsumexp(x.astype(float), axis=1) - x.max(axis=1) for x in parts])


class Rivals(NamedTuple):
    first: Mistakes
    second: Mistakes

    @property
    def shared(self) -> Mask:
        """The images that count for both. A measurement counts none that a repair used."""
        return (self.first.true >= 0) & (self.second.true >= 0)

    @property
    def images(self) -> int:
        return int(self.shared.sum())

    def wrong_by(self, first: bool, second: bool) -> Mask:
        return self.shared & (self.first.wrong == first) & (self.second.wrong == second)

    @property
    def accuracies(self) -> list[float]:
        return [float(np.trace(each) / each.sum()) for each in self._confusions()]

    @property
    def classes(self) -> pd.DataFrame:
        """One row a class, with the recall of the `first` and the `second`."""
        first, second = self._confusions()
        table = {"class": self.first.class_report.learner.classes, "images": first.sum(axis=1)}
        recalls = {"first": accuracy(first).recall, "second": accuracy(second).recall}
        return pd.DataFrame(table | recalls).query("images >= 0.5")

    @property
    def discord(self) -> Discord:
        return Discord(*(int(self.wrong_by(first, not first).sum()) for first in (True, False)))

    def _confusions(self) -> list[NDArray]:
        if self.first.is_estimated:
            return [each.class_report.confusion for each in self]
        true, classes = np.where(self.shared, self.first.true, -1), len(self.first.counts)
        return [confusion(true, each.class_report.predicted, classes) for each in self]


def rivals(study: StudyReader, first: Mistakes, second: Learner) -> Rivals:
    """Both are estimated unless some labelled images count for both."""
    learner, domain = first.class_report.learner, first.class_report.domain
    both = Rivals(first, mistakes_of(study, second, domain, first.is_estimated))
    if not np.array_equal(first.class_report.ids, both.second.class_report.ids):
        raise Undefined("The two models have not answered on the same images.")
    if both.second.is_estimated != first.is_estimated or not both.shared.any():
        both = Rivals(*(mistakes_of(study, x, domain, True) for x in (learner, second)))
    if reason := both.first.class_report.reason or both.second.class_report.reason:
        raise Undefined(reason)
    return both


def possible_rivals(fold: FoldResults, learner: Learner, domain: str | None) -> list[Learner]:
    """A repair's parent, or a model's repairs, come first."""

    def is_kin(other: Learner) -> bool:
        pairs = (learner, other), (other, learner)
        return any(a.record.repaired and a.record.repaired.parent == b.id for a, b in pairs)

    domain = domain or fold.sources[0]
    able = [x for x in fold.with_repairs if x.id != learner.id and x.has("predictions", domain)]
    if not able:
        raise Undefined("No other model of this fold has answered on these images.")
    return sorted(able, key=is_kin, reverse=True)
