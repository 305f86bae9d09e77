"""Spearman's rank correlation, without the second that importing scipy.stats takes."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cas_core.errors import Undefined
from cas_core.kernels.pairs import Matrix

_DRAWS = 2000


class Correlation(NamedTuple):
    rho: float
    low: float
    high: float
    n: int


def spearman(scores: ArrayLike, outcomes: ArrayLike, level: float = 0.95) -> Correlation:
    """Spearman's ρ: Pearson's correlation of the ranks of two [n] arrays, where neither is NaN.

    The interval is tanh(z ± Φ⁻¹((1 + level) / 2) · σ), with Fisher's z = artanh ρ and
    σ² = (1 + ρ²/2) / (n − 3) (Bonett and Wright, 2000). It takes the entries to be independent.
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


def cluster_interval(
    scores: ArrayLike, outcomes: ArrayLike, clusters: ArrayLike, level: float = 0.95
) -> tuple[float, float]:
    """The percentile interval of ρ when whole clusters are drawn again, with replacement.

    All three are [n]. A draw that holds entry j w_j times gives entry i the rank
    Σ_j w_j ([x_j < x_i] + ½ [x_j = x_i]), and ρ is the w-weighted correlation of those ranks.
    This is the cluster bootstrap (Davison and Hinkley, 1997, section 3.8). It is seeded.
    """
    names, cluster_of = np.unique(clusters, return_inverse=True)
    even = np.full(len(names), 1 / len(names))
    weights = np.random.default_rng(0).multinomial(len(names), even, _DRAWS)[:, cluster_of] * 1.0
    # Less their mean, the ranks are half of the weighted sum of signs.
    x, y = (weights @ np.sign(v - v[:, None]) for v in np.array([scores, outcomes], np.float64))
    spread = np.sqrt(np.vecdot(weights, x * x) * np.vecdot(weights, y * y))
    if not (ordered := spread > 0).any():
        raise Undefined("No draw has an order to compare.")
    rho = np.vecdot(weights, x * y)[ordered] / spread[ordered]
    low, high = np.quantile(rho, [(1 - level) / 2, (1 + level) / 2]).clip(-1, 1).tolist()
    return low, high


def rank_correlation(scores: Matrix, outcomes: Matrix) -> float:
    """corr(rank x, rank y) for x and y [n]. Ties share their mean rank (Spearman, 1904)."""
    for name, values in (("score", scores), ("outcome", outcomes)):
        if values.min() == values.max():
            raise Undefined(f"Every {name} is the same, so there is no order to compare.")
    return float(np.corrcoef(_ranks(scores), _ranks(outcomes))[0, 1])


def _ranks(values: Matrix) -> Matrix:
    """Tied values share the mean of their ranks."""
    _, positions, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[positions]
