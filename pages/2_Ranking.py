"""The model to take, its pool by CAS and by accuracy, and where CIRL and ERM look."""

import streamlit as st

from cas_core.display.text import counted
from cas_core.runs.circuits import sources
from pages.parts import ranking
from pages.parts.controls import learner_box
from pages.parts.frame import finish_frame, page, section
from pages.parts.new_domains import fold_or_domain_box
from pages.parts.put_off import need_circuits
from pages.parts.widgets import note

SIDEBAR = (fold_or_domain_box, learner_box, ranking.cas_controls)

with page("Ranking", SIDEBAR, figures_first=True) as selected:
    chosen = ranking.with_rivals(selected)
    if len(chosen.fold.learners) == 1:
        ranking.one_model(chosen)
        ranking.failures(chosen)
        st.stop()

    need_circuits(chosen, chosen.pool.learners, sources)
    everyone, accuracy = ranking.ranked(chosen)
    headline = st.container(gap="xsmall")
    rows = ranking.filtered(chosen, everyone)
    if rows["cas"].notna().any():
        ranking.figures(chosen, rows, accuracy)
    finish_frame()
    with headline:  # after the figures: it may have to wait for the other folds' CAS
        ranking.opening(chosen, rows)
    if len(rows):
        with section():
            ranking.table_view(chosen, rows, accuracy)
    ranking.warnings(chosen, rows)
    ranking.failures(chosen)
    others = len(chosen.fold.learners) - len(chosen.pool.learners)
    if others and chosen.fold.has_ranking:
        note(
            "This fold has {} in other [[pool|pools]], such as those at another [[r]]. "
            "Their CAS is not comparable: choose one in the sidebar to see its own ranking.",
            counted(others, "more model"),
        )
    with section():
        ranking.twins(chosen)
