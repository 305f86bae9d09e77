"""Maps of images × columns, and what can be said of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from cas_core.analysis.attention.gallery import Picture
from cas_core.analysis.attention.map_columns import Column
from cas_core.data.shifts import Pixels
from cas_core.metrics.attention import Attention, Values, overlap


class Cell(NamedTuple):
    """One model's answer for one image."""

    pixels: Pixels
    map: Values
    probabilities: Values
    explained: int


def cells_of(pixels: Pixels, attention: Attention) -> list[Cell]:
    return [Cell(*parts) for parts in zip(pixels, *attention, strict=True)]


@dataclass(frozen=True, eq=False)
class Sheet:
    pictures: Sequence[Picture]
    columns: Sequence[Column]
    cells: Sequence[Sequence[Cell]]  # by column, then by picture

    @property
    def predicted(self) -> list[list[str]]:
        """The class that each column takes each picture for."""
        classes = self.columns[0].learner.classes
        return [[classes[cell.probabilities.argmax()] for cell in cells] for cells in self.cells]

    def overlaps(self, first: int, second: int) -> Values:
        """For each picture, the attention that two columns share."""
        pairs = zip(self.cells[first], self.cells[second], strict=True)
        return np.array([overlap(ours.map, theirs.map) for ours, theirs in pairs])

    def moved_from(self, before: "Sheet") -> Values:
        """The share of attention [columns, pictures] that lies elsewhere than it did `before`."""
        pairs = zip(chain(*before.cells), chain(*self.cells), strict=True)
        moved = [1 - overlap(old.map, new.map) for old, new in pairs]
        return np.reshape(moved, (len(self.columns), -1))

    def effects(self, column: int) -> Values:
        """For each picture, the first-order effect of a column's units on the explained logit."""
        return np.array([cell.map.sum() for cell in self.cells[column]])
