"""How sure a pool's CAS ranking is: intervals, ties, signal-to-noise and the inversion bound."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.models.scores import measured
from cas_core.errors import Undefined
from cas_core.kernels.registry import estimated_seconds
from cas_core.metrics.alignment import alignment
from cas_core.metrics.drift import signal_to_noise
from cas_core.metrics.uncertainty import cas_interval, inversion_bounds, rank_intervals
from cas_core.spec.measure import Extraction, Setting
from cas_core.study.learner import Matrix
from cas_core.study.pools import Pool
from cas_core.study.statistics import learner_replicates

COLUMNS = ["cas_low", "cas_high", "best_rank", "worst_rank", "tied_with", "signal_to_noise"]


def certainty(pool: Pool, setting: Setting) -> pd.DataFrame:
    """One row a model: 95 % intervals over images, or the `interval_reason` why it has none."""
    rows: dict[str, dict[str, Any]] = {}
    ranked: dict[str, float] = {}
    sure: dict[str, tuple[float, Matrix]] = {}
    for learner in pool.learners:
        try:
            ranked[learner.id] = learner.alignment(setting).cas
            sure[learner.id] = ranked[learner.id], learner_replicates(learner, setting)
        except Undefined as missing:
            rows[learner.id] = {"interval_reason": str(missing)}
    if unsure := [name for name in ranked if name not in sure]:
        # Ranks among the others alone would pass for ranks in the pool.
        rows |= dict.fromkeys(sure, rows[unsure[0]])
    elif sure:
        ids = np.array(list(sure), object)
        scores, samples = zip(*sure.values(), strict=True)
        ranks = rank_intervals(scores, samples)
        for index, (name, (cas, shares)) in enumerate(sure.items()):
            low, high = cas_interval(cas, shares)
            rows[name] = {
                "cas_low": low,
                "cas_high": high,
                "best_rank": ranks.best[index],
                "worst_rank": ranks.worst[index],
                "tied_with": ids[ranks.tied[index]].tolist(),
            }
    table = pd.DataFrame(rows.values(), list(rows), [*COLUMNS, "interval_reason"])
    ratios = measured(pool.learners, lambda x: signal_to_noise(Drift(x, setting).floor))
    table = table.assign(signal_to_noise=ratios["value"])
    return table.astype(
        {"cas_low": float, "cas_high": float, "best_rank": "Int64", "worst_rank": "Int64"}
    )


def certainty_seconds(pool: Pool, setting: Setting) -> float:
    """About how long `certainty` takes when nothing is cached."""
    learner = next((x for x in pool.learners if setting.effect in x.effects), pool.learners[0])
    circuits = learner.circuits(learner.fold.sources[0], setting)
    # A matrix for each group left out, and about three matrices' work for pruning and the noise.
    matrices = len(learner.source_pairs) * ((learner.method or Extraction()).groups + 3)
    return estimated_seconds(setting.kernel, circuits, circuits) * matrices * len(pool.learners)


def pair_scores(pool: Pool, setting: Setting) -> pd.DataFrame:
    """CAS of each pair of sources (columns), for the models that have them all (rows)."""

    def of(pair: tuple[str, str]) -> pd.Series:
        return measured(pool.learners, lambda x: alignment(x.matrix(*pair, setting)).cas)["value"]

    return pd.DataFrame({pair: of(pair) for pair in pool.learners[0].source_pairs}).dropna()


def inversions(pool: Pool, setting: Setting) -> pd.DataFrame:
    """For each two models, a bound on the chance that other source domains would swap them."""
    scores = pair_scores(pool, setting)
    bounds = inversion_bounds(scores.to_numpy(), len(pool.learners[0].fold.sources))
    return pd.DataFrame(bounds, scores.index, scores.index)


def neighbour_inversions(pool: Pool, setting: Setting, order: Iterable[str]) -> pd.DataFrame:
    """The `bound` for each `learner` in this order and the `next`, of those that have one."""
    bounds = inversions(pool, setting)
    rows = [(*two, bounds.at[two]) for two in pairwise(x for x in order if x in bounds.index)]
    return pd.DataFrame(rows, columns=["learner", "next", "bound"])
