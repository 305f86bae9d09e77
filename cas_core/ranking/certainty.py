"""How far CAS and its order would move with other images, or with other domains.

Intervals over images are a jackknife: leave out each group of images in turn. Four groups alone
would give three degrees of freedom, but classes have separate images. So CAS is split into one
share for each class, and the shares' variances are added.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike, NDArray

from cas_core.circuits.drift import Drift
from cas_core.circuits.kernels.registry import estimated_seconds, similarity
from cas_core.circuits.noise import REPLICATES, signal_to_noise
from cas_core.circuits.similarity import (
    alignment,
    circuits_of,
    class_shares,
    remedy_for,
    similarity_matrix,
    source_alignment,
    without_missing,
)
from cas_core.errors import Undefined
from cas_core.metrics import Matrix
from cas_core.settings.measurements import FEWEST_FOR_NOISE, Extraction, Setting
from cas_core.study import memo
from cas_core.study.cache import DerivedCache
from cas_core.study.domains import measured
from cas_core.study.effects import EffectTable, enough_images, prune, require_groups
from cas_core.study.files import Arrays
from cas_core.study.learner import Learner
from cas_core.study.measurements import read_table
from cas_core.study.memo import Stamp, cached
from cas_core.study.pools import Pool

COLUMNS = ["cas_low", "cas_high", "best_rank", "worst_rank", "tied_with", "signal_to_noise"]


class Ranks(NamedTuple):
    """The ranks that each model could have. Rank 1 is the highest CAS."""

    best: NDArray[np.int64]  # [n]: 1 + the models that are clearly ahead
    worst: NDArray[np.int64]  # [n]: n − the models that are clearly behind
    tied: NDArray[np.bool_]  # [n, n]: the two cannot be told apart; false on the diagonal


def replicates(tables: Sequence[EffectTable], setting: Setting) -> Matrix:
    """Return [G, c]: each class's share of a model's CAS, with each group left out in turn."""
    if len(tables) < 2:
        raise Undefined("CAS needs at least two source domains.")
    for table in tables:
        require_groups(table, setting.k)
        if (table.counts.any(axis=0) & ~enough_images(table)).any():
            raise Undefined(f"An interval needs {FEWEST_FOR_NOISE} images a class in each domain.")
    groups, classes = tables[0].counts.shape
    pairs = list(combinations(range(len(tables)), 2))
    shares = np.zeros((groups, classes))
    for left_out in range(groups):
        others = [group for group in range(groups) if group != left_out]
        circuits = [prune(table, setting.k, setting.epsilon, others) for table in tables]
        for a, b in pairs:
            matrix = similarity(setting.kernel, circuits[a], circuits[b])
            shares[left_out] += class_shares(without_missing(matrix, tables[a], tables[b]))
    return shares / len(pairs)


def cas_interval(cas: float, shares: Matrix, level: float = 0.95) -> tuple[float, float]:
    """Return CAS ± t(ν) · √Σ_k v_k, where the mean CAS over all draws of images lies.

    From `replicates` [G, c], class k's jackknife variance is v_k = (G − 1) · var(its column)
    (Tukey, 1958), and ν = (G − 1) (Σ v_k)² / Σ v_k² (Satterthwaite, 1946).
    """
    reach = float(_reach(shares, level))
    return max(cas - reach, -1.0), min(cas + reach, 1.0)


def rank_intervals(cas: ArrayLike, shares: Sequence[Matrix], level: float = 0.95) -> Ranks:
    """Return the ranks from each model's CAS [n] and `replicates` [n, G, c]. Ours.

    A pool's models see the same groups of images, so i is ahead of j if CAS_i − CAS_j exceeds the
    half-width of `cas_interval` for their differences. `level` holds for one pair at a time.
    """
    scores, stacked = np.asarray(cas, np.float64), np.array(shares)
    reach = np.array([_reach(own - stacked, level) for own in stacked])
    ahead = scores[:, None] - scores > reach
    tied = ~(ahead | ahead.T | np.eye(len(scores), dtype=bool))
    return Ranks(1 + ahead.sum(axis=0), len(scores) - ahead.sum(axis=1), tied)


def inversion_bounds(pair_cas: ArrayLike, domains: int) -> Matrix:
    """Return [n, n]: min(1, v / m²), a bound on the chance that two models swap.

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
    """Return half an interval's width for [..., G, c], with Satterthwaite's degrees of freedom."""
    groups = shares.shape[-2]
    by_class = (groups - 1) * shares.var(axis=-2)
    variance, spread = by_class.sum(axis=-1), np.sum(by_class**2, axis=-1)
    classes = np.divide(variance**2, spread, out=np.ones_like(spread), where=spread > 0)
    return scipy.special.stdtrit((groups - 1) * classes, (1 + level) / 2) * np.sqrt(variance)


def learner_replicates(learner: Learner, setting: Setting) -> Matrix:
    """Return a model's `replicates` over its sources."""
    if (stored := learner.stored_statistic(REPLICATES, setting)) is not None:
        return stored
    files = [learner.find("effects", source, setting.effect) for source in learner.fold.sources]
    with remedy_for(learner, setting):
        return _replicates(learner.cache, files, setting)


@cached(disk=True)
def _replicates(_: DerivedCache, files: list[Stamp], setting: Setting) -> Matrix:
    return replicates([memo.read(file, read_table) for file in files], setting)


def certainty(pool: Pool, setting: Setting) -> pd.DataFrame:
    """Return a row for each model: 95 % intervals, or the `interval_reason` why it has none."""
    rows: dict[str, dict[str, Any]] = {}
    ranked: dict[str, float] = {}
    sure: dict[str, tuple[float, Matrix]] = {}
    for learner in pool.learners:
        try:
            ranked[learner.id] = source_alignment(learner, setting).cas
            sure[learner.id] = ranked[learner.id], learner_replicates(learner, setting)
        except Undefined as missing:
            rows[learner.id] = {"interval_reason": str(missing)}
    if unsure := [name for name in ranked if name not in sure]:
        # Ranks among the others alone would pass for ranks in the pool.
        rows |= dict.fromkeys(sure, rows[unsure[0]])
    elif sure:
        ids = np.array(list(sure), object)
        found = _intervals(pool.learners[0].cache, list(sure.values()))
        for index, name in enumerate(sure):
            rows[name] = {column: values[index] for column, values in found.items()}
            rows[name]["tied_with"] = ids[found["tied_with"][index]].tolist()
    table = pd.DataFrame(rows.values(), list(rows), [*COLUMNS, "interval_reason"])
    ratios = measured(pool.learners, lambda x: signal_to_noise(Drift(x, setting).floor))
    table = table.assign(signal_to_noise=ratios["value"])
    return table.astype(
        {"cas_low": float, "cas_high": float, "best_rank": "Int64", "worst_rank": "Int64"}
    )


@cached(disk=True)  # since importing SciPy's quantiles would be a sixth of `cas rank`
def _intervals(_: DerivedCache, models: list[tuple[float, Matrix]]) -> Arrays:
    """Return the intervals of CAS and of the ranks, from each model's CAS and replicates."""
    ranks = rank_intervals([cas for cas, _ in models], [shares for _, shares in models])
    ends = [cas_interval(*model) for model in models]
    return {
        "cas_low": np.array([low for low, _ in ends]),
        "cas_high": np.array([high for _, high in ends]),
        "best_rank": ranks.best,
        "worst_rank": ranks.worst,
        "tied_with": ranks.tied,
    }


def certainty_seconds(pool: Pool, setting: Setting) -> float:
    """Return about how long `certainty` takes when nothing is cached."""
    learner = next((x for x in pool.learners if setting.effect in x.effects), pool.learners[0])
    circuits = circuits_of(learner, learner.fold.sources[0], setting)
    # A matrix for each group left out, and about three matrices' work for pruning and the noise.
    matrices = len(learner.source_pairs) * ((learner.method or Extraction()).groups + 3)
    return estimated_seconds(setting.kernel, circuits, circuits) * matrices * len(pool.learners)


def pair_scores(pool: Pool, setting: Setting) -> pd.DataFrame:
    """Return CAS for each pair of sources (columns) and each model that has them all (rows)."""

    def of(pair: tuple[str, str]) -> pd.Series:
        return measured(
            pool.learners, lambda x: alignment(similarity_matrix(x, *pair, setting)).cas
        )["value"]

    return pd.DataFrame({pair: of(pair) for pair in pool.learners[0].source_pairs}).dropna()


def inversions(pool: Pool, setting: Setting) -> pd.DataFrame:
    """Return, for each two models, a bound on the chance that other sources would swap them."""
    scores = pair_scores(pool, setting)
    bounds = inversion_bounds(scores.to_numpy(), len(pool.learners[0].fold.sources))
    return pd.DataFrame(bounds, scores.index, scores.index)


def neighbour_inversions(pool: Pool, setting: Setting, order: Iterable[str]) -> pd.DataFrame:
    """Return the `bound` for each `learner` in this order and the `next` one."""
    bounds = inversions(pool, setting)
    rows = [(*two, bounds.at[two]) for two in pairwise(x for x in order if x in bounds.index)]
    return pd.DataFrame(rows, columns=["learner", "next", "bound"])
