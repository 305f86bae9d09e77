"""A model's mistakes on a domain: its confusion, and the images behind each cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.classes.outlook import Ids, Outlook, estimate, outlook
from cas_core.data.folds import image_set, rows_of, validation_rows
from cas_core.metrics.accuracy import confusion
from cas_core.store.given_labels import labels_path
from cas_core.study.learner import Learner, Matrix
from cas_core.study.memo import Stamp, cached
from cas_core.study.reader import StudyReader

Cell = tuple[int, int]  # the true class and the predicted one
Mask = NDArray[np.bool_]

# Added to a class's size when cells are ranked, so that one image of two does not come first.
_PRIOR_IMAGES = 5


@dataclass(frozen=True, eq=False)
class Mistakes:
    outlook: Outlook
    files: pd.DataFrame  # the catalog's row of each of the outlook's images

    @property
    def is_estimated(self) -> bool:
        return self.outlook.basis == "estimated"

    @cached_property
    def true(self) -> Ids:
        """The row of the matrix that each image counts in, or -1. An estimate's is only likely."""
        return np.where(self.outlook.counted, self.outlook.likely, -1)

    @property
    def wrong(self) -> Mask:
        return (self.true >= 0) & (self.true != self.outlook.predicted)

    def in_cell(self, cell: Cell) -> Mask:
        return (self.true == cell[0]) & (self.outlook.predicted == cell[1])

    def by_doubt(self, among: Mask | None = None, falling: bool = True) -> Ids:
        """Positions of images. Equal doubts go by id, which is a fair draw."""
        found = self.outlook
        rows = np.arange(len(found.ids)) if among is None else np.flatnonzero(among)
        return rows[np.lexsort((found.ids[rows], found.doubt[rows] * (-1 if falling else 1)))]

    def images(self, rows: Ids) -> pd.DataFrame:
        """One row an image. `label` is known, and `likely` is filled in only where it is not."""
        found = self.outlook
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
        return np.where((self.outlook.confusion >= 0.5) | self._pictured, self.outlook.confusion, 0)

    @cached_property
    def _pictured(self) -> Mask:
        return confusion(self.true, self.outlook.predicted, len(self.outlook.confusion)) > 0

    @cached_property
    def shares(self) -> Matrix:
        """Of each true class's images. NaN for a class without any."""
        sizes = self.outlook.confusion.sum(axis=1, keepdims=True)
        return self.counts / np.where(sizes >= 0.5, sizes, np.nan)

    @cached_property
    def confusions(self) -> pd.DataFrame:
        """One row a cell off the diagonal, the most telling first: a large share of many images."""
        rows, columns = np.nonzero(self.counts * (1 - np.eye(len(self.counts))))
        names, images = np.array(self.outlook.learner.classes, object), self.counts[rows, columns]
        table = pd.DataFrame(
            {
                "class": names[rows],
                "predicted": names[columns],
                "images": images if self.is_estimated else images.astype(int),
                "share": self.shares[rows, columns],
            },
            pd.MultiIndex.from_arrays([rows, columns], names=["row", "column"]),
        )
        weight = images / (self.outlook.confusion.sum(axis=1)[rows] + _PRIOR_IMAGES)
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
        """The outlook's classes with their `precision`, the lowest recall first."""
        named = self.outlook.confusion.sum(axis=0)
        precision = self.outlook.confusion.diagonal() / np.where(named >= 0.5, named, np.nan)
        return self.outlook.classes.assign(precision=precision).sort_values("recall", kind="stable")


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
    found = outlook(study, learner, domain)
    if estimated and domain and found.basis != "estimated":
        found = estimate(study, learner, domain)
    return Mistakes(found, files_of(study, learner, domain))
