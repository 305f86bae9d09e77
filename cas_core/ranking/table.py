"""The ranking: one table of models in CAS order, for pages, commands and the report.

`ranking` is quick enough to follow a slider. `full_ranking` adds what takes longer: intervals,
ties and warnings.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

import pandas as pd

from cas_core.audit import copy_warnings
from cas_core.circuits.similarity import source_alignment
from cas_core.errors import CasError, Undefined
from cas_core.metrics import accuracy, spearman
from cas_core.ranking.cautions import cautions
from cas_core.ranking.certainty import certainty
from cas_core.ranking.scores import SCORES, Scoring, scored
from cas_core.ranking.variants import have_uneven_heads, heads_warning
from cas_core.settings.measurements import Setting
from cas_core.study.damage import damage_in
from cas_core.study.domains import measured
from cas_core.study.learner import Learner, extent
from cas_core.study.memo import cached
from cas_core.study.pools import Pool, learner_labels, series_of, twin_key
from cas_core.study.reader import StudyReader

_DESCRIPTION = ["learner", "pool", "target", "backbone", "objective", "regularizer", "ratio"]
_NUMBERS = ["cas", "same_class", "other_class", "source_accuracy", "target_accuracy"]
COLUMNS = [
    *_DESCRIPTION,
    *("label", "seed", "unit_kind", "status", "rank"),
    *_NUMBERS,
    *("is_model_to_take", "reason"),
]
AVERAGED = ("cas", "source_accuracy", "target_accuracy")  # over seeds


def ranking(pools: Iterable[Pool], setting: Setting, taken: Learner | None = None) -> pd.DataFrame:
    """Return a row for each model and pool, best CAS first. `reason` says why a number is missing.

    `is_model_to_take` marks the model `taken` or, for a repair, the one that it was made from.
    """
    rows: list[dict[str, Any]] = []
    for pool in pools:
        labels = learner_labels(pool.learners)
        members: list[dict[str, Any]] = [
            _row(learner, setting) | {"pool": pool.name, "label": labels[learner.id]}
            for learner in pool.learners
        ]
        rows += sorted(members, key=lambda row: -row.get("cas", float("-inf")))
    table = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(_NUMBERS, float))
    ranks = table.groupby("pool")["cas"].rank(method="min", ascending=False)
    # A stored study may have a seed that no integer column holds.
    seeds = [row["seed"] for row in rows]
    seed_type = "Int64" if all((seed or 0) < 2**63 for seed in seeds) else object
    return table.assign(
        rank=ranks.astype("Int64"),
        ratio=table["ratio"].astype("Int64"),
        seed=pd.array(seeds, seed_type),
        is_model_to_take=table["learner"] == (taken.original_id if taken else None),
    )


def _row(learner: Learner, setting: Setting) -> dict[str, Any]:
    spec, trained_here = learner.spec, not learner.record.added
    status = "trained" if learner.trained else "waiting"
    row: dict[str, Any] = {
        "learner": learner.id,
        "target": learner.target,
        "backbone": spec.backbone,
        "objective": learner.objective,
        "regularizer": spec.regularizer if trained_here else None,
        "ratio": spec.ratio,
        "seed": spec.seed if trained_here else None,
        "unit_kind": "adapter" if spec.ratio else "channel",
        "status": "failed" if learner.failure else status,
    }
    reasons = []
    for measure in (
        lambda: source_alignment(learner, setting)._asdict(),
        lambda: {"source_accuracy": learner.source_accuracy()},
        lambda: {"target_accuracy": learner.target_accuracy()},
    ):
        try:
            row |= measure()
        except Undefined as missing:
            reasons.append(str(missing))
    return row | {"reason": " ".join(dict.fromkeys(reasons)) or None}


def full_ranking(
    study: StudyReader,
    pools: Sequence[Pool],
    setting: Setting,
    taken: Learner | None = None,
    by: str = "cas",
) -> pd.DataFrame:
    """Return the `ranking` with intervals, ties and warnings, ordered by any score.

    `rank` stays the rank by CAS.
    """
    if not pools:
        return ranking([], setting)
    by, tables = SCORES.named(by), []
    for pool in pools:
        rows = ranking([pool], setting, taken).join(_details(study, pool, setting), on="learner")
        tables.append(_ordered(rows, pool, setting, by))
    return pd.concat(tables, ignore_index=True)


def _details(study: StudyReader, pool: Pool, setting: Setting) -> pd.DataFrame:
    learners = pool.learners
    warnings = {x.id: cautions(x) + copy_warnings(study, x, x.target) for x in learners}
    on_sources = measured(learners, lambda x: accuracy(x.confusion(*x.fold.sources)).balanced)
    on_target = measured(learners, lambda x: accuracy(x.confusion(x.held_out)).balanced)
    details = certainty(pool, setting).assign(
        source_balanced_accuracy=on_sources["value"],
        target_balanced_accuracy=on_target["value"],
        recommended=scored(Scoring(learners, setting, pool.target), "recommended")["value"],
    )
    for lost in damage_in(study):  # last, since damage comes to light when files are read
        if lost.learner in warnings:
            warnings[lost.learner].append(f"The file of its {lost.what} is {lost.state}.")
    return details.assign(warnings=pd.Series(warnings))


def _ordered(rows: pd.DataFrame, pool: Pool, setting: Setting, by: str) -> pd.DataFrame:
    if by in rows and by in SCORES.plugins:
        raise CasError(f"{by!r} is a column of the ranking. Give the score another name.")
    if by not in rows:
        score = scored(Scoring(pool.learners, setting, pool.target), by).loc[rows["learner"]]
        reasons = zip(rows["reason"], score["reason"], strict=True)
        merged = [" ".join(dict.fromkeys(filter(pd.notna, pair))) or None for pair in reasons]
        rows = rows.assign(**{by: score["value"].to_numpy()}, reason=merged)
    return rows.sort_values(by, ascending=False, kind="stable")


def over_seeds(ranking: pd.DataFrame, learners: Iterable[Learner]) -> pd.DataFrame:
    """Return a row for each way of training in a pool, best mean CAS first.

    `learner` is the one with the lowest seed. Only trained models count as `seeds`. Each number
    is a mean, and has its sample deviation in `<name>_deviation`: NaN for a single seed.
    """
    recipes = {learner.id: twin_key(learner, "seed") for learner in learners}
    trained = ranking[ranking["status"] == "trained"].sort_values("seed", kind="stable")
    groups = trained.groupby([trained["pool"], trained["learner"].map(recipes)])
    table = groups[_DESCRIPTION].first().assign(seeds=groups.size())
    for name in AVERAGED:
        table[name], table[f"{name}_deviation"] = groups[name].mean(), groups[name].std()
    table = table.reset_index(drop=True)
    order = table["pool"].map(list(ranking["pool"].unique()).index)
    table = table.assign(order=order).sort_values(["order", "cas"], ascending=[True, False])
    return table.drop(columns="order").reset_index(drop=True)


def with_deviation(table: pd.DataFrame, name: str, form: str = ".3f") -> list[str | None]:
    """Return a column of `over_seeds` as text, such as `0.412 ± 0.013`."""
    return [
        " ± ".join(format(number, form) for number in pair if pd.notna(number)) or None
        for pair in zip(table[name], table[f"{name}_deviation"], strict=True)
    ]


def why_cas_misleads(study: StudyReader, pool: Pool) -> str | None:
    """Return why CAS is no guide to this pool's models, if there is a reason.

    The back-test is taken at the paper's setting. At the chosen one it would need every fold's CAS
    after each move of a slider, and could be tuned until it agrees.
    """
    if have_uneven_heads(pool.learners):
        return heads_warning(pool.learners)
    if measured(pool.learners, _width)["value"].nunique() > 1:
        return (
            "These models' layers differ in width. The same K then keeps a larger share of a "
            "narrow layer, so their CAS values cannot be compared."
        )
    like = next(pools for pools in series_of(study.pools) if pool in pools)
    by_fold = [_cas_rho(each.learners) for each in like if each.target]
    correlations = [rho for rho in by_fold if rho is not None]
    if not correlations or fmean(correlations) >= 0:
        return None
    return (
        "In this study's back-test, models with a higher CAS did worse on the held-out domain "
        f"(ρ = {fmean(correlations):.2f} at the paper's setting)."
    )


def _width(learner: Learner) -> int:
    return extent(learner, learner.fold.sources[0], Setting()).widest


@cached()
def _cas_rho(learners: Sequence[Learner]) -> float | None:
    cas = measured(learners, lambda learner: source_alignment(learner, Setting()).cas)
    with suppress(Undefined):
        return spearman(cas["value"], measured(learners, Learner.target_accuracy)["value"]).rho
    return None
