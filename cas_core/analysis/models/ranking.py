"""Models in CAS order, pool by pool."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pandas as pd

from cas_core.analysis.models.choice import choice_in
from cas_core.errors import Undefined
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults, Pool

_DESCRIPTION = ["learner", "pool", "target", "backbone", "objective", "regularizer", "ratio"]
_NUMBERS = ["cas", "same_class", "other_class", "source_accuracy", "target_accuracy"]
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
        "unit_kind": learner.unit_kind,
        "status": "failed" if learner.failure else "trained" if learner.trained else "waiting",
    }
    reasons = []
    for measure in (
        lambda: learner.alignment(setting)._asdict(),
        lambda: {"source_accuracy": learner.source_accuracy()},
        lambda: {"target_accuracy": learner.target_accuracy()},
    ):
        try:
            row |= measure()
        except Undefined as missing:
            reasons.append(str(missing))
    return row | {"reason": " ".join(dict.fromkeys(reasons)) or None}
