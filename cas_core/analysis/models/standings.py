"""The ranking with all that qualifies it: intervals, ties, cautions and the recommendation."""

from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from cas_core.analysis.audit.copies import copy_warnings
from cas_core.analysis.classes.rates import rates, source_balanced_accuracy
from cas_core.analysis.models.cautions import cautions
from cas_core.analysis.models.certainty import certainty
from cas_core.analysis.models.choice import choice_among, model_to_take
from cas_core.analysis.models.ranking import ranking
from cas_core.analysis.models.scores import SCORES, Scoring, measured, scored
from cas_core.errors import CasError, Undefined
from cas_core.spec.measure import Setting
from cas_core.study.damage import damage_in
from cas_core.study.labels import learner_labels
from cas_core.study.pools import Pool
from cas_core.study.reader import StudyReader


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
        lost.setdefault(each.learner, []).append(f"Its file {each.path.name} is {each.state}.")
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
