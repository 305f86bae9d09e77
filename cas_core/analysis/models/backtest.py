"""The back-test: each score held against the accuracy that learners reach on a held-out domain."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice
from typing import Any, Literal

import numpy as np
import pandas as pd

from cas_core.analysis.models.certainty import pair_scores
from cas_core.analysis.models.scores import SCORES, Scoring, measured, score_names, scored
from cas_core.errors import Undefined
from cas_core.metrics.backtest import Outcomes, calibrate, calibration_errors, regret
from cas_core.metrics.correlation import spearman
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner
from cas_core.study.pools import Pool

Within = Literal["backbone", "objective"]

_NUMBERS = ["spearman", "spearman_low", "spearman_high", "regret"]
COLUMNS = ["score", "pool", "target", "within", *_NUMBERS, "learners", "needs_target", "reason"]
_MOST_DRAWS = 10


def outcomes(pool: Pool, setting: Setting, score: str) -> pd.DataFrame:
    """One row a learner: the score's `value` or `reason`, and held-out `accuracy`."""
    return scored(Scoring(pool.learners, setting, pool.target), score).assign(
        accuracy=measured(pool.learners, Learner.target_accuracy)["value"],
        backbone=[learner.spec.backbone for learner in pool.learners],
        objective=[learner.objective or "unknown" for learner in pool.learners],
    )


def backtest(pools: Iterable[Pool], setting: Setting, within: Within | None = None) -> pd.DataFrame:
    """One row a score and pool with a held-out domain; with `within`, one for each part of it."""
    rows = []
    for pool in _held_out(pools):
        for name in score_names(pool.learners):
            table = outcomes(pool, setting, name)
            named: dict[str, Any] = {"score": name, "pool": pool.name, "target": pool.target}
            named["needs_target"] = SCORES[name].needs_target
            parts = table.groupby(within) if within else [(None, table)]
            rows += [named | {"within": part} | _judged(members) for part, members in parts]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(_NUMBERS, float))


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """For `backtest` rows of like pools: ρ by held-out domain, then the mean ρ and regret."""
    by_target = rows.groupby(["score", "target"], sort=False)[["spearman", "regret"]].mean()
    table = by_target["spearman"].unstack(sort=False)
    means = by_target.groupby("score", sort=False).mean()
    return pd.concat([table, means.set_axis(["mean ρ", "mean regret"], axis=1)], axis=1)


def by_source_count(pools: Iterable[Pool], setting: Setting) -> pd.DataFrame:
    """CAS's ρ when only some source domains are asked, each by the pairs that contain it."""
    rows = []
    for pool in _held_out(pools):
        scores = pair_scores(pool, setting)
        accuracy = measured(pool.learners, Learner.target_accuracy)["value"][scores.index]
        sources = pool.learners[0].fold.sources
        by_domain = pd.DataFrame(
            {
                name: scores[[p for p in scores.columns if name in p]].mean(axis=1)
                for name in sources
            }
        )
        for drawn in _draws(sources):
            with suppress(Undefined):
                rho = spearman(by_domain[list(drawn)].mean(axis=1), accuracy).rho
                rows.append((pool.target, len(drawn), rho))
    if not rows:
        raise Undefined("This needs three learners with a CAS and a held-out accuracy.")
    table = pd.DataFrame(rows, columns=["target", "domains", "spearman"])
    return table.groupby(["target", "domains"], as_index=False).mean()


def estimates(pool: Pool, like: Iterable[Pool], setting: Setting, score: str) -> pd.DataFrame:
    """A pool's `outcomes` with an `estimate` of accuracy from a line fitted on the other folds.

    `error` is such a line's mean absolute error over the folds that can check it. The other folds
    trained on this one's held-out domain, so the estimate is not source-only.
    """
    folds = {p: _as_outcomes(outcomes(p, setting, score)) for p in _held_out(like)}
    own = outcomes(pool, setting, score)
    line = calibrate([fold for other, fold in folds.items() if other is not pool])
    error = np.nan
    with suppress(Undefined):
        error = pd.Series(calibration_errors(list(folds.values()))).mean()
    return own.assign(estimate=line.estimate(own["value"]), error=error)


def _held_out(pools: Iterable[Pool]) -> list[Pool]:
    found = [pool for pool in pools if pool.target is not None]
    if not found:
        raise Undefined("A back-test needs a held-out domain. Run the study with --target all.")
    return found


def _as_outcomes(table: pd.DataFrame) -> Outcomes:
    return Outcomes(table["value"].to_numpy(), table["accuracy"].to_numpy())


def _judged(table: pd.DataFrame) -> dict[str, Any]:
    known = table.dropna(subset=["value", "accuracy"])
    row: dict[str, Any] = {"learners": len(known)}
    if table["value"].isna().all():
        return row | {"reason": table["reason"].mode().iloc[0]}
    try:
        row["regret"] = regret(*_as_outcomes(table))
        rho, low, high, _ = spearman(*_as_outcomes(known))
    except Undefined as missing:
        return row | {"reason": str(missing)}
    return row | {"spearman": rho, "spearman_low": low, "spearman_high": high}


def _draws(sources: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for count in range(1, len(sources) + 1):
        yield from islice(combinations(sources, count), _MOST_DRAWS)
