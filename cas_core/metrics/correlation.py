"""Spearman's rank correlation, without the second that importing scipy.stats takes."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cas_core.errors import Undefined
from cas_core.kernels.pairs import Matrix


class Correlation(NamedTuple):
    rho: float
    low: float
    high: float
    n: int


def spearman(scores: ArrayLike, outcomes: ArrayLike, level: float = 0.95) -> Correlation:
    """ρ over the entries where neither is NaN, with an interval from Fisher's z.

    The variance of z is (1 + ρ²/2) / (n − 3), which takes the entries to be independent.
    """
    both = np.array([scores, outcomes], np.float64)
    x, y = both[:, ~np.isnan(both).any(axis=0)]
    n = len(x)
    if n < 3:
        raise Undefined(f"A rank correlation needs at least three values, and has {n}.")
    rho = rank_correlation(x, y)
    if n == 3:
        return Correlation(rho, -1.0, 1.0, n)
    # A perfect order has no finite z: take it as one swap of neighbours short of perfect.
    nearly_one = 1 - 12 / (n * (n**2 - 1))
    z = np.arctanh(np.clip(rho, -nearly_one, nearly_one))
    reach = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt((1 + rho**2 / 2) / (n - 3))
    low, high = np.tanh([z - reach, z + reach]).tolist()
    return Correlation(rho, min(low, rho), max(high, rho), n)


def rank_correlation(scores: Matrix, outcomes: Matrix) -> float:
    for name, values in (("score", scores), ("outcome", outcomes)):
        if values.min() == values.max():
            raise Undefined(f"Every {name} is the same, so there is no order to compare.")
    return float(np.corrcoef(_ranks(scores), _ranks(outcomes))[0, 1])


def _ranks(values: Matrix) -> Matrix:
    """Tied values share the mean of their ranks."""
    _, positions, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[positions]
