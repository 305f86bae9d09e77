"""A model's mistakes on a domain, image by image.

This gives the images behind each cell of the confusion matrix, what is left of the mistakes when
the most doubtful images go to a person (selective classification), and two models' mistakes side by
side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from cas_core.errors import Undefined
from cas_core.estimates.class_report import ClassReport, class_report, report_on
from cas_core.estimates.references import files_of
from cas_core.metrics import Integers, Mask, Matrix, PairedMistakes, accuracy, confusion
from cas_core.settings.tasks import Values
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader

ClassPair = tuple[int, int]  # the true class and the predicted one

# Added to a class's size when cells are ranked, so that one image of two does not come first.
_PRIOR_IMAGES = 5


MOST_SENT = 95  # percent. The accuracy of the last few images is mostly chance


@dataclass(frozen=True, eq=False)
class Mistakes:
    """A class report, with the files of its images."""

    report: ClassReport
    files: pd.DataFrame  # the catalog's row of each of the class report's images

    @property
    def is_estimated(self) -> bool:
        """Whether the confusion is the judge's."""
        return self.report.has_estimated_classes

    @cached_property
    def true(self) -> Integers:
        """The row of the matrix that each image counts in, or -1. An estimate's is only likely."""
        return np.where(self.is_estimated | self.report.counted, self.report.likely, -1)

    @property
    def wrong(self) -> Mask:
        """The images whose answer is not their class."""
        return (self.true >= 0) & (self.true != self.report.predicted)

    def in_cell(self, cell: ClassPair) -> Mask:
        """Return the images of one true class that got one answer."""
        return (self.true == cell[0]) & (self.report.predicted == cell[1])

    def by_doubt(self, among: Mask | None = None, falling: bool = True) -> Integers:
        """Return positions of images in the order of their doubt. Equal doubts go by id."""
        found = self.report
        rows = np.arange(len(found.ids)) if among is None else np.flatnonzero(among)
        return rows[np.lexsort((found.ids[rows], found.doubt[rows] * (-1 if falling else 1)))]

    def images(self, rows: Integers) -> pd.DataFrame:
        """Return a row for each image. `likely` is filled in only where there is no `label`."""
        found = self.report
        names = np.array([*found.learner.classes, None], object)
        labels = found.labels[rows]
        columns = {
            "label": names[labels.clip(-1)],
            "likely": names[np.where(labels < 0, found.likely[rows], -1)],
            "predicted": names[found.predicted[rows]],
        }
        table = self.files.iloc[rows][["path"]]
        named = {name: pd.Series(x, table.index, object) for name, x in columns.items()}
        return table.assign(**named, doubt=found.doubt[rows])

    @cached_property
    def counts(self) -> Matrix:
        """The confusion of the classes that are present. Less than half an image counts as none."""
        matrix = self.report.confusion
        pictured = confusion(self.true, self.report.predicted, len(matrix)) > 0
        return np.where(((matrix >= 0.5) | pictured) & self._has_recall[:, None], matrix, 0)

    @property
    def _has_recall(self) -> Mask:
        return self.report.classes["recall"].notna().to_numpy()

    @cached_property
    def shares(self) -> Matrix:
        """Each cell as a share of its true class's images, or NaN for a class without any."""
        sizes = self.report.confusion.sum(axis=1)
        return self.counts / np.where(self._has_recall, sizes, np.nan)[:, None]

    @cached_property
    def confusions(self) -> pd.DataFrame:
        """A row for each cell off the diagonal: failing classes first, and large shares first."""
        rows, columns = np.nonzero(self.counts * (1 - np.eye(len(self.counts))))
        names, images = (
            np.array(self.report.learner.classes, object),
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
        weight = images / (self.report.confusion.sum(axis=1)[rows] + _PRIOR_IMAGES)
        fails = (self.report.classes["verdict"] == "fails").to_numpy()
        return table.iloc[np.lexsort((-weight, ~fails[rows]))]

    def largest(self, most: int) -> pd.DataFrame:
        """Return up to `most` of the `confusions`: those larger than any that is left out."""
        sizes = ["share", "images"]
        ordered = self.confusions.sort_values(sizes, ascending=False)
        first = ordered.head(most)
        if len(ordered) <= most:
            return first
        return first[(first[sizes] != ordered[sizes].iloc[most]).any(axis=1)]

    def telling(self, row: int | None = None, column: int | None = None) -> ClassPair:
        """Return the first confusion, within a row or column if given; else a diagonal cell."""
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
        """Return `count` classes: those `always` given, and those of the first confusions."""
        worst = np.ravel(self.confusions.index[: count**2].tolist()).astype(int).tolist()
        return sorted(list(dict.fromkeys([*always, *worst, *range(len(self.counts))]))[:count])

    @cached_property
    def classes(self) -> pd.DataFrame:
        """The class report's classes with their `precision`, the lowest recall first."""
        named = self.report.confusion.sum(axis=0)
        precision = self.report.confusion.diagonal() / np.where(named >= 0.5, named, np.nan)
        return self.report.classes.assign(precision=precision).sort_values("recall", kind="stable")


@cached()
def mistakes_of(
    study: StudyReader, learner: Learner, domain: str | None, without_labels: bool = False
) -> Mistakes:
    """Return a model's mistakes on a domain or, with none, on its sources."""
    report = class_report(study, learner, domain)
    if without_labels and report.evidence:
        report = report_on(report.evidence.without_labels(), report.answers)
    return Mistakes(report, files_of(study, learner, domain))


def kept_accuracy(doubt: Values, right: Values, kept: Values) -> Values:
    """Return the mean of `right` [n] over the least doubtful share `kept` [m] of the images.

    `right` is 0 or 1, or the chance of being right. Where the cut falls among equal doubts it
    takes their mean, so the order of the images never matters.
    """
    _, level, sizes = np.unique(doubt, return_inverse=True, return_counts=True)
    images, hits = np.r_[0, sizes.cumsum()], np.r_[0, np.bincount(level, right).cumsum()]
    taken = kept * len(doubt)
    return np.interp(taken, images, hits) / taken


def review_curve(mistakes: Mistakes) -> pd.DataFrame:
    """Return the `accuracy` on the images `kept`, by the percentage that go to a person.

    `caught` is the share of all mistakes that the person gets. With labels, `best` would send
    exactly the wrong ones, and `by_confidence` those that the model itself is least sure of.
    """
    report, sent = mistakes.report, np.arange(MOST_SENT + 1)
    rows, kept = mistakes.is_estimated | report.counted, 1 - sent / 100
    right = 1 - report.doubt if mistakes.is_estimated else report.predicted == report.labels
    right = right[rows].astype(float)
    left = kept_accuracy(report.doubt[rows], right, kept)
    caught = 1 - kept * (1 - left) / (1 - right.mean()) if right.mean() < 1 else np.nan
    curve = pd.DataFrame({"kept": kept, "accuracy": left, "caught": caught}, sent)
    if mistakes.is_estimated:
        return curve
    if report.evidence and not report.evidence.objection:
        logits = report.learner.predictions(report.evidence.domain).logits[rows].astype(float)
        curve["by_confidence"] = kept_accuracy(
            -scipy.special.log_softmax(logits, axis=1).max(axis=1), right, kept
        )
    return curve.assign(best=np.minimum(right.mean() / kept, 1))


def sent_for_review(mistakes: Mistakes, percent: int) -> Integers:
    """Return the positions of the most doubtful `percent` of the images."""
    return mistakes.by_doubt()[: round(len(mistakes.report.ids) * percent / 100)]


class Rivals(NamedTuple):
    """Two models' mistakes on the same images."""

    first: Mistakes
    second: Mistakes

    @property
    def shared(self) -> Mask:
        """The images that count for both. A measurement counts none that a repair used."""
        return (self.first.true >= 0) & (self.second.true >= 0)

    @property
    def images(self) -> int:
        """How many images count for both."""
        return int(self.shared.sum())

    def wrong_by(self, first: bool, second: bool) -> Mask:
        """Return the images on which each of the two is wrong or right, as given."""
        return self.shared & (self.first.wrong == first) & (self.second.wrong == second)

    @property
    def classes(self) -> pd.DataFrame:
        """One row a class, with the recall of the `first` and the `second`."""
        first, second = self._confusions()
        table = {"class": self.first.report.learner.classes, "images": first.sum(axis=1)}
        recalls = {"first": accuracy(first).recall, "second": accuracy(second).recall}
        return pd.DataFrame(table | recalls).query("images >= 0.5")

    @property
    def paired(self) -> PairedMistakes:
        """The numbers of images that only one of the two gets wrong."""
        return PairedMistakes.between(self.first.wrong[self.shared], self.second.wrong[self.shared])

    def _confusions(self) -> list[NDArray]:
        if self.first.is_estimated and self.second.is_estimated:
            return [each.report.confusion for each in self]
        true, classes = np.where(self.shared, self.first.true, -1), len(self.first.counts)
        return [confusion(true, each.report.predicted, classes) for each in self]


def rivals(study: StudyReader, first: Mistakes, second: Learner) -> Rivals:
    """Return two models' mistakes on the same images."""
    report = first.report
    both = Rivals(first, mistakes_of(study, second, report.domain, report.basis == "estimated"))
    if not np.array_equal(report.ids, both.second.report.ids):
        raise Undefined("The two models have not answered on the same images.")
    if reason := report.reason or both.second.report.reason:
        raise Undefined(reason)
    if not both.shared.any():
        raise Undefined("No image counts for both models.")
    return both


def possible_rivals(fold: FoldResults, learner: Learner, domain: str | None) -> list[Learner]:
    """Return the models to compare one with. Its parent or its repairs come first."""

    def is_kin(other: Learner) -> bool:
        pairs = (learner, other), (other, learner)
        return any(a.record.repaired and a.record.repaired.parent == b.id for a, b in pairs)

    domain = domain or fold.sources[0]
    able = [x for x in fold.with_repairs if x.id != learner.id and x.has("predictions", domain)]
    if not able:
        raise Undefined("No other model of this fold has answered on these images.")
    return sorted(able, key=is_kin, reverse=True)
