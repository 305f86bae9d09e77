"""The back-test: each score held against the accuracy that models reach on a held-out domain.

A score is judged by Spearman's ρ with that accuracy, and by the regret of its first choice. Two
further checks are the CAS paper's: how ρ grows with the number of source domains, and how well a
line from score to accuracy carries over to another fold.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cas_core.errors import Undefined
from cas_core.metrics import Matrix, cluster_interval, spearman
from cas_core.ranking.certainty import pair_scores
from cas_core.ranking.scores import SCORES, Scoring, score_names, scored
from cas_core.settings.measurements import Setting
from cas_core.study.domains import measured
from cas_core.study.learner import Learner
from cas_core.study.pools import Pool

Within = Literal["backbone", "objective"]

WITHIN_BACKBONE = "within a backbone"
FEWEST_BACKBONES = 5  # for an interval that resamples them

_WHOLE = ["spearman", "spearman_low", "spearman_high", "regret"]
_BY_BACKBONE = ["spearman_within_backbone", "backbones_low", "backbones_high"]
_MEAN_RHO = "mean ρ"
_MOST_DRAWS = 10
_NOT_GIVEN = "No score was given."


class FoldScores(NamedTuple):
    """One fold's models: a score, higher for better, and held-out accuracy. NaN is unknown."""

    scores: ArrayLike
    accuracies: ArrayLike


def regret(scores: ArrayLike, accuracies: ArrayLike) -> float:
    """Return max_i a_i − a_j, where j is the score's first choice; tied choices count evenly.

    `scores` and the held-out accuracies a are [n]. One model is no choice, and has no regret.
    Ours: the papers report only ρ.
    """
    scored, accuracy = _known(FoldScores(scores, accuracies))
    if not len(scored):
        raise Undefined("Regret needs a model with both this score and a held-out accuracy.")
    rivals = np.asarray(accuracies, np.float64)
    if np.count_nonzero(~np.isnan(rivals)) < 2:
        raise Undefined("There is only one model, and so no choice to judge.")
    best = np.nanmax(rivals)
    return float(np.mean(best - accuracy[scored == scored.max()]))


def calibrated(scores: ArrayLike, folds: Sequence[FoldScores]) -> Matrix:
    """Return the accuracy that the least-squares line through the folds' models gives each score.

    Leave out the fold that the scores are from. Ours: the CAS paper names no method.
    """
    known, accuracies = np.concatenate([np.empty((2, 0)), *map(_known, folds)], axis=1)
    if len(np.unique(known)) < 2:
        raise Undefined(
            "An accuracy estimate needs other folds with held-out accuracies and differing scores."
        )
    return np.polyval(np.polyfit(known, accuracies, 1), np.asarray(scores, float)).clip(0, 1)


def calibration_errors(folds: Sequence[FoldScores]) -> Matrix:
    """Return each fold's mean absolute error under the others' line, or NaN."""
    errors = np.full(len(folds), np.nan)
    for index, (scores, accuracies) in enumerate(map(_known, folds)):
        if len(scores):
            others = [*folds[:index], *folds[index + 1 :]]
            errors[index] = np.abs(calibrated(scores, others) - accuracies).mean()
    return errors


def _known(outcomes: FoldScores) -> Matrix:
    both = np.array(outcomes, np.float64)
    return both[:, ~np.isnan(both).any(axis=0)]


COLUMNS = [
    *("score", "pool", "target", "within", *_WHOLE, "learners", "needs_target", "reason"),
    *(*_BY_BACKBONE, "backbones", "interval_note", "left_out"),
]


class Coverage(NamedTuple):
    """What a back-test rests on."""

    domains: int
    models: int  # in the fold that has most
    backbones: int


def papers_setting(**changes: Any) -> Setting:
    """Return the paper's setting, with the changes that are not None.

    A back-test starts from it, since a study's own default may have been tuned on held-out results.
    """
    return Setting().replace(**{name: x for name, x in changes.items() if x is not None})


def outcomes(pool: Pool, setting: Setting, score: str) -> pd.DataFrame:
    """Return a row for each model: the score's `value` or `reason`, and held-out `accuracy`."""
    return scored(Scoring(pool.learners, setting, pool.target), score).join(_facts(pool))


def backtest(
    pools: Iterable[Pool],
    setting: Setting,
    within: Within | None = None,
    given: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Return a row for each score and held-out pool; with `within`, for each part of a pool.

    `given` holds further scores, by model id. What they have seen is not known.
    """
    rows = []
    for pool in _held_out(pools):
        tables = {name: outcomes(pool, setting, name) for name in score_names(pool.learners)}
        for name, values in given.items() if given is not None else ():
            table = _facts(pool).assign(value=values)
            tables[name] = table.assign(reason=table["value"].isna().map({True: _NOT_GIVEN}))
        for name, table in tables.items():
            named: dict[str, Any] = {"score": name, "pool": pool.name, "target": pool.target}
            named["needs_target"] = SCORES[name].needs_target if name in SCORES else None
            parts = table.groupby(within) if within else [(None, table)]
            rows += [named | {"within": part} | _judged(members) for part, members in parts]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(_WHOLE + _BY_BACKBONE, float))


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each score of like pools: ρ by held-out domain, then means over those."""
    by_target = _by_target(rows)
    means = by_target.groupby("score", sort=False).mean()
    return pd.concat([by_target[_MEAN_RHO].unstack(sort=False), means], axis=1)


def leaders(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the `summary` of the scores that have a ρ, the best first."""
    judged = summary(rows).dropna(subset=_MEAN_RHO)
    return judged.sort_values(_MEAN_RHO, ascending=False, kind="stable")


def best_score(rows: pd.DataFrame) -> str:
    """Return the score with the highest mean ρ, preferring those that see only the sources."""
    names = list(leaders(rows).index)
    return str(next((name for name in names if not SCORES[name].needs_target), names[0]))


def could_be_chance(rows: pd.DataFrame, score: str) -> bool:
    """Return whether a score's mean ρ is within two standard errors of 0.

    In a random order, n models give ρ the variance 1 / (n − 1).
    """
    folds = rows[rows["score"] == score].dropna(subset="spearman")
    return bool(folds["spearman"].sum() < 2 * np.sqrt((1 / (folds["learners"] - 1)).sum()))


def coverage(rows: pd.DataFrame) -> Coverage:
    """Return how many domains, models and backbones these rows rest on."""
    most = rows[["learners", "backbones"]].max()
    return Coverage(rows["target"].nunique(), *map(int, most))


def plugin_faults(rows: pd.DataFrame) -> pd.Series:
    """Return the first remark on each plug-in's score that has one."""
    plugged = rows[rows["score"].isin(SCORES.plugins)]
    return remarks(plugged).groupby(plugged["score"]).first().dropna()


def score_marks(rows: pd.DataFrame) -> dict[str, str]:
    """Return what follows each score's name.

    That is * if it sees the held-out domain's images, † if that is not known, and its number of
    folds if a mean of its `summary` is over fewer than another score's.
    """
    folds = _by_target(rows).groupby("score").count()
    every, marks = folds.max(), {}
    for name, needs_target in rows.set_index("score")["needs_target"].to_dict().items():
        marks[name] = {True: " *", False: ""}.get(needs_target, " †")
        for mean, count in folds.loc[name].items():
            if 0 < count < every[mean]:
                which = "" if mean == _MEAN_RHO else f"{mean}: "
                marks[name] += f" ({which}{count} of {every[mean]} folds)"
                break
    return marks


def score_labels(rows: pd.DataFrame) -> dict[str, str]:
    """Return each score's label with its marks."""
    return {name: SCORES[name].label + mark for name, mark in score_marks(rows).items()}


def remarks(rows: pd.DataFrame) -> pd.Series:
    """Return why each row has no ρ, or else why it leaves some models out."""
    return rows["reason"].astype(object).where(rows["reason"].notna(), rows["left_out"])


def interval_note(rows: pd.DataFrame) -> str:
    """Return a sentence on what the intervals of these rows hold for."""
    return _interval_note(coverage(rows).backbones)


def by_source_count(pools: Iterable[Pool], setting: Setting) -> pd.DataFrame:
    """Return CAS's ρ for each number of source domains, with each domain's own pairs."""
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
        draws = (islice(combinations(sources, n + 1), _MOST_DRAWS) for n in range(len(sources)))
        for drawn in chain(*draws):
            with suppress(Undefined):
                rho = spearman(by_domain[list(drawn)].mean(axis=1), accuracy).rho
                rows.append((pool.target, len(drawn), rho))
    if not rows:
        raise Undefined("This needs three models with a CAS and a held-out accuracy.")
    table = pd.DataFrame(rows, columns=["target", "domains", "spearman"])
    return table.groupby(["target", "domains"], as_index=False).mean()


def estimates(pool: Pool, like: Iterable[Pool], setting: Setting, score: str) -> pd.DataFrame:
    """Return a pool's `outcomes` with an `estimate` from a line fitted on the other folds.

    `error` is such a line's mean absolute error over the folds that can check it. The other folds
    trained on this one's held-out domain, so the estimate is not source-only.
    """
    folds = {p: _fold_scores(outcomes(p, setting, score)) for p in _held_out(like)}
    own = outcomes(pool, setting, score)
    estimate = calibrated(
        own["value"], [fold for other, fold in folds.items() if other is not pool]
    )
    error = np.nan
    with suppress(Undefined):
        error = pd.Series(calibration_errors(list(folds.values()))).mean()
    return own.assign(estimate=estimate, error=error)


def _held_out(pools: Iterable[Pool]) -> list[Pool]:
    found = [pool for pool in pools if pool.target is not None]
    if not found:
        raise Undefined("A back-test needs a held-out domain. Run the study with --target all.")
    return found


def _fold_scores(table: pd.DataFrame) -> FoldScores:
    return FoldScores(table["value"].to_numpy(), table["accuracy"].to_numpy())


def _by_target(rows: pd.DataFrame) -> pd.DataFrame:
    means = {"spearman": _MEAN_RHO, _BY_BACKBONE[0]: WITHIN_BACKBONE, "regret": "mean regret"}
    return rows.groupby(["score", "target"], sort=False)[list(means)].mean().rename(columns=means)


def _facts(pool: Pool) -> pd.DataFrame:
    accuracy = measured(pool.learners, Learner.target_accuracy)["value"]
    return accuracy.to_frame("accuracy").assign(
        backbone=[learner.spec.backbone for learner in pool.learners],
        objective=[learner.objective or "unknown" for learner in pool.learners],
    )


def _judged(table: pd.DataFrame) -> dict[str, Any]:
    known = table.dropna(subset=["value", "accuracy"])
    row: dict[str, Any] = {"learners": len(known), "backbones": known["backbone"].nunique()}
    causes = table["reason"][table["value"].isna()]
    if len(causes) == len(table):
        return row | {"reason": causes.mode().iloc[0]}
    if len(causes):
        row["left_out"] = causes.mode().iloc[0]
    try:
        row["regret"] = regret(*_fold_scores(table))
        rho, low, high, _ = spearman(*_fold_scores(known))
    except Undefined as missing:
        return row | {"reason": str(missing)}
    return row | {"spearman": rho, "spearman_low": low, "spearman_high": high} | _by_backbone(known)


def _by_backbone(known: pd.DataFrame) -> dict[str, Any]:
    """Models of one backbone are alike, so a pool of few backbones is few observations."""
    values, accuracies, backbones = (known[x].to_numpy() for x in ("value", "accuracy", "backbone"))
    names, within = np.unique(backbones), []
    for own in (backbones == name for name in names):
        with suppress(Undefined):
            within.append(spearman(values[own], accuracies[own]).rho)
    row: dict[str, Any] = {"interval_note": _interval_note(len(names))}
    row["spearman_within_backbone"] = np.mean(within) if within else np.nan
    if len(names) >= FEWEST_BACKBONES:
        row["backbones_low"], row["backbones_high"] = cluster_interval(
            values, accuracies, backbones
        )
    return row


def _interval_note(backbones: int) -> str:
    if backbones >= FEWEST_BACKBONES:
        return f"The second interval resamples the {backbones} backbones, each with all its models."
    these = "this backbone" if backbones == 1 else f"these {backbones} backbones"
    return f"The interval holds for {these} only: it takes {FEWEST_BACKBONES} to resample them."
