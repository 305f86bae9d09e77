"""Which model leads a ranking by CAS, and whether that lead is a reason to take it."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from cas_core.analysis.models.heads import have_uneven_heads, heads_warning
from cas_core.analysis.models.scores import measured
from cas_core.errors import Undefined
from cas_core.metrics.correlation import spearman
from cas_core.spec.measure import Setting
from cas_core.study.extent import extent
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.pools import Pool, series_of
from cas_core.study.reader import StudyReader

UNEVEN_WIDTHS = (
    "These models' layers differ in width. The same K then keeps a larger share of a narrow layer, "
    "so their CAS values cannot be compared."
)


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
    return extent(learner, learner.fold.sources[0], "logit").widest


@cached()
def _cas_rho(learners: Sequence[Learner], setting: Setting) -> float | None:
    cas = measured(learners, lambda learner: learner.alignment(setting).cas)
    with suppress(Undefined):
        return spearman(cas["value"], measured(learners, Learner.target_accuracy)["value"]).rho
    return None
