"""The overview is the briefing: which model to take, which classes are at risk, and how sure."""

import streamlit as st

from cas_core.report import advice, cards
from cas_core.report.markup import counted, listed, markup
from cas_core.study.readiness import stage_of, stages
from pages.parts.shell.activity import first_wait, is_running
from pages.parts.shell.example import introduce, rebuilding
from pages.parts.shell.frame import page, section
from pages.parts.shell.links import link
from pages.parts.shell.tour import tour_link
from pages.parts.views.overview.briefing import briefing_for, findings, trials
from pages.parts.views.overview.figures import drift_figure, ranking_figure
from pages.parts.views.overview.take_away import take_away
from pages.parts.widgets.text import finding, heading, note, say

with page("Overview") as chosen:
    study, fold = chosen.study, chosen.fold
    briefing = briefing_for(chosen)
    nothing_yet = {stage_of(learner) for learner in briefing.fold.learners} <= {"waiting", "failed"}
    if nothing_yet and is_running(chosen.workspace, study.name):
        first_wait()
        st.stop()

    if study.is_abridged:
        introduce(chosen)
    finding("{}", advice.verdict(briefing))
    evidence = st.container(key="cas-briefing")
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        tour_link(chosen)
        link(chosen, "Ranking", "Compare the models", **cards.view_of(briefing, "Ranking").params)
        st.space("stretch")
        take_away(briefing, chosen.setting)

    figures = ranking_figure, drift_figure
    for column, draw in zip(st.columns(2, border=True), figures, strict=True):
        with column, section():
            draw(chosen)

    # The back-test reads every fold, so it is drawn into its place last.
    with evidence, section():
        findings(chosen, briefing)
    trials(briefing)

    heading("About this study")
    count = stages(study.learners)
    say(
        "It has {} in {}{}. This fold learns {} from {}{}.",
        counted(count.total(), "learner"),
        counted(len(study.folds), "fold"),
        f", of which {count['failed']} failed" if count["failed"] else "",
        counted(len(fold.classes), "class", "classes"),
        listed(fold.sources, most=8),
        markup(", and holds <b>{}</b> out", fold.target) if fold.target else "",
    )
    if study.description:
        note("{}", study.description)
    if study.is_abridged:
        rebuilding(chosen)
    else:
        link(chosen, "Data", "Look at the images")
