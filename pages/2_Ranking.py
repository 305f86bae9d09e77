"""The models of one pool in CAS order, beside the score that recommends one."""

import streamlit as st

from cas_core.display.text import counted
from cas_core.ranking.figures import accuracy_scatter
from pages.parts.charts import chart
from pages.parts.controls import SLIDERS, kernel_box, learner_box
from pages.parts.frame import finish_frame, page, section
from pages.parts.links import change, choice
from pages.parts.new_domains import fold_or_domain_box
from pages.parts.ranking import (
    ACCURACY,
    cautioned,
    failures,
    filtered,
    labelled,
    opening,
    side_by_side,
    table_view,
    ties,
    twin_maps,
    unranked,
    with_accuracy,
    with_leading_scores,
)
from pages.parts.scores import LEADING, more_scores, ranked, ranking_chart
from pages.parts.widgets import note

VIEWS = ["Table", "Side by side"]
SIDEBAR = (fold_or_domain_box, learner_box, *SLIDERS, kernel_box)

with page("Ranking", SIDEBAR, figures_first=True) as chosen:
    everyone, accuracy = with_accuracy(chosen, with_leading_scores(chosen, ranked(chosen)))
    headline = st.container(gap="xsmall")
    rows = filtered(chosen, everyone)
    scored = rows["cas"].notna().any()
    if not scored:
        with headline:
            unranked(chosen, rows)
    else:
        bars, scatter = st.columns([3, 2], gap="medium")
        with bars:
            ranking_chart(chosen, rows, height=380, scores=labelled(rows, LEADING))
        with scatter:
            figure = accuracy_scatter(rows, ACCURACY, accuracy, chosen.learner.id)
            chart(figure, "accuracy", lambda click: change(chosen, learner=click.custom), 380)

    finish_frame()
    if scored:
        with headline:  # after the figures: it may have to wait for the other folds' CAS
            opening(chosen, rows, everyone)
    verdict = st.container()
    if len(rows):
        with section():
            with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
                as_table = choice(chosen, "view", "Details", VIEWS) == VIEWS[0]
                more = as_table and more_scores(chosen)
            table_view(chosen, rows, accuracy, more) if as_table else side_by_side(chosen, rows)
    cautioned(chosen, rows)
    failures(chosen)
    if others := len(chosen.fold.learners) - len(chosen.pool.learners):
        note(
            "This fold has {} in other [[pool|pools]], such as those at another [[r]]. "
            "Their CAS is not comparable: choose one in the sidebar to see its own ranking.",
            counted(others, "more model"),
        )
    if everyone["cas"].count() > 1:
        with verdict, section():  # late, so that all else is on screen while it is computed
            ties(chosen)
    with section():
        twin_maps(chosen)
