"""Models in CAS order, pool by pool.

The ranking with all that qualifies it: intervals, ties, cautions and the recommendation.

A ranking with the models that differ only in their seed taken together.

Which model leads a ranking by CAS, and whether that lead is a reason to take it.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from cas_core.audit import copy_warnings
from cas_core.circuits.similarity import source_alignment
from cas_core.errors import CasError, Undefined
from cas_core.estimates.rates import rates, source_balanced_accuracy
from cas_core.metrics import spearman
from cas_core.ranking.certainty import certainty
from cas_core.ranking.choice import choice_among, choice_in, model_to_take
from cas_core.ranking.robustness import cautions
from cas_core.ranking.scores import SCORES, Scoring, scored
from cas_core.ranking.variants import have_uneven_heads, heads_warning
from cas_core.settings.measurements import Setting
from cas_core.study.damage import damage_in
from cas_core.study.domains import measured
from cas_core.study.learner import Learner, extent
from cas_core.study.memo import cached
from cas_core.study.pools import FoldResults, Pool, learner_labels, series_of, twin_key
from cas_core.study.reader import StudyReader

_DESCRIPTION = ["learner", "pool", "target", "backbone", "objective", "regularizer", "ratio"]
_NUMBERS = ["cas", "same_class", "other_class", "source_accuracy", "target_accuracy"]


AVERAGED = ("cas", "source_accuracy", "target_accuracy")
_KEPT = ["learner", "pool", "target", "backbone", "objective", "regularizer", "ratio"]


UNEVEN_WIDTHS = (
    "These models' layers differ in width. The same K then keeps a larger share of a narrow layer, "
    "so their CAS values cannot be compared."
)
COLUMNS = [*_DESCRIPTION, "seed", "unit_kind", "status", "rank", *_NUMBERS, "reason"]


def ranking(pools: Iterable[Pool], setting: Setting) -> pd.DataFrame:
    """One row a model and pool, best CAS first. `reason` says why a number is missing."""
    rows = []
    for pool in pools:
        members = [_row(learner, setting) | {"pool": pool.name} for learner in pool.learners]
        members.sort(key=lambda row: -float(row.get("cas", -2)))
        rows += members
    table = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(_NUMBERS, float))
    table["rank"] = table.groupby("pool")["cas"].rank(method="min", ascending=False)
    # Release 0.1 trained with any seed, also one that no integer column holds.
    seeds = [row["seed"] for row in rows]
    kind = "Int64" if all(int(seed or 0) < 2**63 for seed in seeds) else object
    return table.astype({"rank": "Int64", "ratio": "Int64"}).assign(seed=pd.array(seeds, kind))


def by_recommendation(fold: FoldResults, setting: Setting) -> pd.DataFrame:
    """A fold's `ranking` with one row a model, its first choice first.

    `ranked` counts those in the model's pool that have a rank.
    """
    rows = ranking(fold.pools, setting)
    rows["ranked"] = rows.groupby("pool")["rank"].transform("count")
    rows = rows.drop_duplicates("learner")
    rows = rows.assign(recommended=float("nan"), is_first=False, is_tied=False)
    with suppress(Undefined):
        choice, ids = choice_in(fold), rows["learner"]
        rows["recommended"], rows["is_first"] = ids.map(choice.scores), ids == choice.learner.id
        rows["is_tied"] = ids.isin([each.id for each in choice.tied])
    return rows.sort_values(["is_first", "recommended"], ascending=False)


def _row(learner: Learner, setting: Setting) -> dict[str, Any]:
    spec, known = learner.spec, not learner.record.added
    row: dict[str, Any] = {
        "learner": learner.id,
        "target": learner.target,
        "backbone": spec.backbone,
        "objective": learner.objective,
        "regularizer": spec.regularizer if known else None,
        "ratio": spec.ratio,
        "seed": spec.seed if known else None,
        "unit_kind": "adapter" if learner.spec.ratio else "channel",
        "status": "failed" if learner.failure else "trained" if learner.trained else "waiting",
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


def standings(pools: Sequence[Pool], setting: Setting, by: str = "cas") -> pd.DataFrame:
    """One row a model and pool, best `by` first within each pool. `rank` stays CAS's."""
    by = SCORES.named(by)
    tables = [_ordered(_of(pool, setting), pool, setting, by) for pool in pools]
    return pd.concat(tables, ignore_index=True) if tables else ranking([], setting)


def starred(rows: pd.DataFrame, study: StudyReader, target: str | None = None) -> pd.DataFrame:
    """Rows of models with `is_model_to_take`, which holds for one model at most."""
    taken = None
    with suppress(Undefined):
        taken = model_to_take(study, target).id
    return rows.assign(is_model_to_take=rows["learner"] == taken)


def with_damage(rows: pd.DataFrame, study: StudyReader) -> pd.DataFrame:
    """`standings` whose `warnings` name each model's lost files, for a reader of the rows alone."""
    lost: dict[str, list[str]] = {}
    for each in damage_in(study):
        lost.setdefault(each.learner, []).append(f"The file of its {each.what} is {each.state}.")
    if rows.empty:
        return rows
    return rows.assign(warnings=[x.warnings + lost.get(x.learner, []) for x in rows.itertuples()])


def with_copies(rows: pd.DataFrame, study: StudyReader) -> pd.DataFrame:
    """`standings` whose `warnings` say where the held-out domain holds copies of source images."""
    if rows.empty:
        return rows
    found = {each.id: copy_warnings(study, each, each.target) for each in study.learners}
    return rows.assign(warnings=[x.warnings + found[x.learner] for x in rows.itertuples()])


def with_recommendation(rows: pd.DataFrame, pool: Pool) -> pd.DataFrame:
    """A pool's `ranking` with the score `recommended`, and the pool's first by it marked."""
    try:
        choice = choice_among(pool.learners)
    except Undefined:
        return rows.assign(recommended=float("nan"), is_recommended=False)
    ids = rows["learner"]
    return rows.assign(recommended=ids.map(choice.scores), is_recommended=ids == choice.learner.id)


def _of(pool: Pool, setting: Setting) -> pd.DataFrame:
    learners = pool.learners
    balanced = {
        "source_balanced_accuracy": source_balanced_accuracy,
        "target_balanced_accuracy": lambda x: rates(x, x.held_out).balanced,
    }
    extras = certainty(pool, setting).assign(
        **{name: measured(learners, measure)["value"] for name, measure in balanced.items()},
        label=pd.Series(learner_labels(learners)),
        warnings=pd.Series({learner.id: cautions(learner) for learner in learners}),
    )
    return with_recommendation(ranking([pool], setting), pool).join(extras, on="learner")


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
    """One row for each way of training in a pool, best mean CAS first.

    `learner` is the one with the lowest seed. Only trained models count as `seeds`. Each number
    is a mean, and has its sample deviation in `<name>_deviation`: NaN for a single seed.
    """
    recipes = {learner.id: twin_key(learner, "seed") for learner in learners}
    trained = ranking[ranking["status"] == "trained"].sort_values("seed", kind="stable")
    groups = trained.groupby([trained["pool"], trained["learner"].map(recipes)])
    table = groups[_KEPT].first().assign(seeds=groups.size())
    for name in AVERAGED:
        table[name], table[f"{name}_deviation"] = groups[name].mean(), groups[name].std()
    table = table.reset_index(drop=True)
    order = table["pool"].map(list(ranking["pool"].unique()).index)
    table = table.assign(order=order).sort_values(["order", "cas"], ascending=[True, False])
    return table.drop(columns="order").reset_index(drop=True)


def with_deviation(table: pd.DataFrame, name: str, form: str = ".3f") -> list[str | None]:
    """A column of `over_seeds` as text, such as `0.412 ± 0.013`."""
    return [
        " ± ".join(format(number, form) for number in pair if pd.notna(number)) or None
        for pair in zip(table[name], table[f"{name}_deviation"], strict=True)
    ]


class Lead(NamedTuple):
    first: pd.Series  # the row with the highest CAS
    ranked: int  # the rows that have a CAS
    level: int  # the others whose CAS is the very same
    most_accurate: pd.Series | None  # on the held-out domain, if the first has an accuracy there


def lead_of(rows: pd.DataFrame) -> Lead:
    """Among rows of a pool's `ranking`, of which at least one has a CAS."""
    scored = rows.dropna(subset="cas")
    first, accuracy = scored.iloc[0], scored["target_accuracy"]
    best = None if pd.isna(first["target_accuracy"]) else scored.loc[accuracy.idxmax()]
    return Lead(first, len(scored), int((scored["cas"] == first["cas"]).sum()) - 1, best)


def why_cas_misleads(study: StudyReader, pool: Pool) -> str | None:
    """Why the pool's first by CAS must not be called its best, if there is a reason.

    The back-test is that at the study's default setting. It takes every fold's CAS, which would
    hold up each move of a slider, and the answer would change with them.
    """
    if have_uneven_heads(pool.learners):
        return heads_warning(pool.learners)
    if measured(pool.learners, _width)["value"].nunique() > 1:
        return UNEVEN_WIDTHS
    like = next(pools for pools in series_of(study.pools) if pool in pools)
    by_fold = (_cas_rho(each.learners, study.default_setting) for each in like if each.target)
    correlations = [rho for rho in by_fold if rho is not None]
    if not correlations or (rho := fmean(correlations)) >= 0:
        return None
    return (
        "In this study's back-test, models with a higher CAS did worse on the held-out domain "
        f"(ρ = {rho:.2f} at the default setting)."
    )


def _width(learner: Learner) -> int:
    return extent(learner, learner.fold.sources[0], Setting()).widest


@cached()
def _cas_rho(learners: Sequence[Learner], setting: Setting) -> float | None:
    cas = measured(learners, lambda learner: source_alignment(learner, setting).cas)
    with suppress(Undefined):
        return spearman(cas["value"], measured(learners, Learner.target_accuracy)["value"]).rho
    return None
