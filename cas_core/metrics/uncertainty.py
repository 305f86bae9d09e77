"""How far CAS and its order would move with other images, or with other domains.

Intervals over images are a jackknife: leave out each group of images in turn. Four groups alone
would give three degrees of freedom, but classes have separate images. So CAS is split into one
share for each class, and the shares' variances are added.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cas_core.circuits.circuit import prune
from cas_core.circuits.table import EffectTable
from cas_core.errors import Undefined
from cas_core.kernels.pairs import Matrix, Progress
from cas_core.kernels.registry import similarity
from cas_core.metrics.alignment import class_shares, without_missing
from cas_core.metrics.resampling import FEWEST_IMAGES, enough_images, require_groups
from cas_core.spec.measure import Setting


class Interval(NamedTuple):
    low: float
    high: float


class Ranks(NamedTuple):
    """Rank 1 is the highest CAS."""

    best: NDArray[np.int64]  # [n]: 1 + the models that are clearly ahead
    worst: NDArray[np.int64]  # [n]: n − the models that are clearly behind
    tied: NDArray[np.bool_]  # [n, n]: the two cannot be told apart; false on the diagonal


def replicates(
    tables: Sequence[EffectTable], setting: Setting, progress: Progress | None = None
) -> Matrix:
    """[G, c]: each class's share of a model's CAS over `tables`, with each group left out."""
    if len(tables) < 2:
        raise Undefined("CAS needs at least two source domains.")
    for table in tables:
        require_groups(table, setting.k)
        if (table.counts.any(axis=0) & ~enough_images(table)).any():
            raise Undefined(f"An interval needs {FEWEST_IMAGES} images a class in each domain.")
    groups, classes = tables[0].counts.shape
    pairs = list(combinations(range(len(tables)), 2))
    shares = np.zeros((groups, classes))
    for left_out in range(groups):
        others = [group for group in range(groups) if group != left_out]
        circuits = [prune(table, setting.k, setting.epsilon, others) for table in tables]
        for done, (a, b) in enumerate(pairs, start=left_out * len(pairs) + 1):
            matrix = similarity(setting.kernel, circuits[a], circuits[b])
            shares[left_out] += class_shares(without_missing(matrix, tables[a], tables[b]))
            if progress:
                progress(done / (groups * len(pairs)))
    return shares / len(pairs)


def cas_interval(cas: float, shares: Matrix, level: float = 0.95) -> Interval:
    """CAS ± t(ν) · √Σ_k v_k: where the mean CAS over all draws of this many images lies.

    From `replicates` [G, c], class k's jackknife variance is v_k = (G − 1) · var(its column)
    (Tukey, 1958), and ν = (G − 1) (Σ v_k)² / Σ v_k² (Satterthwaite, 1946).
    """
    reach = float(_reach(shares, level))
    return Interval(max(cas - reach, -1.0), min(cas + reach, 1.0))


def rank_intervals(cas: ArrayLike, shares: Sequence[Matrix], level: float = 0.95) -> Ranks:
    """Ranks from each model's CAS [n] and `replicates` [n, G, c]. Ours.

    A pool's models see the same groups of images, so i is ahead of j if CAS_i − CAS_j exceeds the
    half-width of `cas_interval` for their differences. `level` holds for one pair at a time.
    """
    scores, stacked = np.asarray(cas, np.float64), np.array(shares)
    reach = np.array([_reach(own - stacked, level) for own in stacked])
    ahead = scores[:, None] - scores > reach
    tied = ~(ahead | ahead.T | np.eye(len(scores), dtype=bool))
    return Ranks(1 + ahead.sum(axis=0), len(scores) - ahead.sum(axis=1), tied)


def inversion_bounds(pair_cas: ArrayLike, domains: int) -> Matrix:
    """[n, n]: min(1, v / m²), an estimated bound on the chance that other domains swap two models.

    `pair_cas` is [n, pairs], in the order of `combinations(range(domains), 2)`. A domain's CAS is
    the mean over its pairs; m and s² are the mean and sample variance of two models' difference in
    it, over the M domains. The bound is Chebyshev's, as in the CAS paper. Pairs share domains, so
    the variance is ours: the leave-one-domain-out jackknife's, v = 4 (M − 1)² s² / (M (M − 2)²).
    """
    if domains < 3:
        raise Undefined(f"The inversion bound needs three source domains, and has {domains}.")
    pairs = np.array(list(combinations(range(domains), 2)))
    by_domain = np.asarray(pair_cas) @ np.eye(domains)[pairs].sum(axis=1) / (domains - 1)
    differences = by_domain[:, None] - by_domain
    variance = differences.var(axis=2, ddof=1) * 4 * (domains - 1) ** 2
    variance /= domains * (domains - 2) ** 2
    squared = differences.mean(axis=2) ** 2
    return np.divide(variance, squared, out=np.ones_like(squared), where=squared > variance)


def _reach(shares: Matrix, level: float) -> Matrix:
    """Half an interval's width for [..., G, c], with Satterthwaite's degrees of freedom."""
    from scipy.special import stdtrit  # every command would pay for its import

    groups = shares.shape[-2]
    by_class = (groups - 1) * shares.var(axis=-2)
    variance, spread = by_class.sum(axis=-1), np.sum(by_class**2, axis=-1)
    classes = np.divide(variance**2, spread, out=np.ones_like(spread), where=spread > 0)
    return stdtrit((groups - 1) * classes, (1 + level) / 2) * np.sqrt(variance)
