"""The few scores that pages lead with, and the switch that shows the rest.

The ranking of the chosen pool, and what pages say about it.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import pandas as pd
import streamlit as st

from cas_core.circuits.similarity import source_alignment
from cas_core.display.text import Markup, listed, markup
from cas_core.errors import CasError
from cas_core.ranking.certainty import learner_replicates
from cas_core.ranking.figures import ranking_bars
from cas_core.ranking.scores import SCORES
from cas_core.ranking.table import ranking, standings, with_recommendation
from cas_core.study.learner import Learner
from cas_core.study.pools import learner_labels
from pages.parts.advised import starred_id
from pages.parts.charts import chart
from pages.parts.links import bound, change
from pages.parts.meter import tracked
from pages.parts.selection import Selection

# Each with its term in the glossary.
LEADING = {"cas": "CAS", "cas_fair": "fair CAS", "recommended": "recommended"}


def is_variant_of_cas(name: str) -> bool:
    return name.startswith("cas_") and name not in (*LEADING, *SCORES.plugins)


def more_scores(chosen: Selection) -> bool:
    wanted = st.query_params.get("scores") == "all"
    shown = bound("scores", wanted, lambda on: change(chosen, scores="all" if on else None))
    return st.toggle("More scores", **shown)


def ranked(chosen: Selection) -> pd.DataFrame:
    """The pool's ranking with a `label` for each model, computed behind the progress bar."""
    learners = chosen.pool.learners
    align(chosen, learners)
    rows = with_recommendation(ranking([chosen.pool], chosen.setting), chosen.pool)
    rows = rows.assign(is_model_to_take=rows["learner"] == starred_id(chosen))
    return rows.assign(label=rows["learner"].map(learner_labels(learners)))


def qualified(chosen: Selection) -> pd.DataFrame:
    """As `ranked`, with intervals and ties, which take several times as long."""
    for learner in tracked(chosen.pool.learners, "Finding ties"):
        with suppress(CasError):
            learner_replicates(learner, chosen.setting)
    return standings([chosen.pool], chosen.setting)


def align(chosen: Selection, learners: Sequence[Learner]) -> None:
    """Compute the models' CAS behind the progress bar, so that later calls find it ready."""
    for learner in tracked(learners, "Ranking", len(chosen.learner.source_pairs)):
        with suppress(CasError):  # whoever asks for it gets the reason
            source_alignment(learner, chosen.setting)


def tie_sentence(rows: pd.DataFrame) -> Markup:
    """Whether the first of `qualified` rows, of which some have an interval, is clearly first."""
    best = rows.dropna(subset="cas_low").iloc[0]
    rivals = rows.loc[rows["learner"].isin(best["tied_with"]), "label"]
    opening = markup("By [[CAS]] in the whole [[pool]], <b>{}</b> is", best["label"])
    if rivals.empty:
        return markup("{} first by more than chance: none is [[tied]] with it.", opening)
    return markup("{} [[tied]] for first with {}.", opening, listed(rivals))


def ranking_chart(
    chosen: Selection, rows: pd.DataFrame, height: int, scores: Mapping[str, str] | None = None
) -> None:
    """Bars of the best models. A click on one chooses it."""
    figure = ranking_bars(rows, chosen.learner.id, most=height // 30, scores=scores)
    chart(figure, "ranking", lambda click: change(chosen, learner=click.custom), height)
