"""Attention maps as numbers: how much two agree, and how faithful one is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Values = NDArray[np.floating]

# The shares of an image that a deletion curve removes. Most happens early.
DELETED = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
_COMMON_SIDE = 56


class Attention(NamedTuple):
    maps: Values  # [n, rows, columns]
    probabilities: Values  # [n, c]
    explained: NDArray[np.int64]  # the class that each map is of


class Deletion(NamedTuple):
    """The explained class's probability [n, shares] as more of each image is deleted.

    This is the deletion curve of Petsiuk, Das and Saenko (2018).
    """

    by_map: Values
    by_chance: Values

    @property
    def areas(self) -> Values:
        """The area under each image's two curves, [2, n]. A faithful map has the smaller."""
        return np.trapezoid(self, DELETED)


class Gap(NamedTuple):
    """A mean of paired differences, and the half-width of its 95% t interval."""

    mean: float
    margin: float

    @property
    def clear(self) -> bool:
        return abs(self.mean) > self.margin


def resampled(cells: Values, side: int) -> Values:
    grid = Image.fromarray(np.asarray(cells, np.float32))
    return np.asarray(grid.resize((side, side), Image.Resampling.BILINEAR))


def overlap(first: Values, second: Values) -> float:
    """Σ min(p, q): the share of attention that two maps [rows, columns] put in the same places.

    p and q are their positive parts on a common grid, each summing to 1. This is histogram
    intersection (Swain and Ballard, 1991). Two empty maps agree; one alone does not.
    """
    p, q = (resampled(cells, _COMMON_SIDE).clip(min=0) for cells in (first, second))
    if not (p.any() and q.any()):
        return float(p.any() == q.any())
    return min(float(np.minimum(p / p.sum(), q / q.sum()).sum()), 1.0)


def gap(differences: Sequence[float] | Values) -> Gap:
    """Student's interval for n paired differences d: mean d ± t(0.975, n − 1) · sd(d) / √n."""
    from scipy.special import stdtrit

    count = len(differences)
    if count < 2:
        return Gap(float(np.mean(differences)), np.inf)
    error = np.std(differences, ddof=1) / np.sqrt(count)
    return Gap(float(np.mean(differences)), float(stdtrit(count - 1, 0.975) * error))
