"""The overview: which learner ranks first, and which class drifts most."""

import streamlit as st

from cas_core.errors import Undefined
from cas_core.report.drift_text import drift_finding, passed_over
from cas_core.report.markup import counted, listed, markup
from cas_core.report.similarity import MOST_LEGIBLE
from cas_core.study.readiness import stage_of, stages
from pages.parts.activity import first_wait, is_running
from pages.parts.frame import page, section
from pages.parts.links import link
from pages.parts.rankings import held_out_check, leader, ranked, ranking_chart, why_unranked
from pages.parts.similarity import similarity_map
from pages.parts.text import finding, heading, note, say

with page("Overview") as chosen:
    study, fold = chosen.study, chosen.fold
    nothing_yet = {stage_of(learner) for learner in fold.learners} <= {"waiting", "failed"}
    if nothing_yet and is_running(chosen.workspace, study.name):
        first_wait()
        st.stop()

    rows = ranked(chosen)
    if rows["cas"].notna().any():
        finding("{}.", leader(rows))
        note("{}", held_out_check(rows))
    elif len(fold.sources) == 1:
        finding("With one [[source]] domain there is no ranking, only a diagnosis of [[drift]].")
    else:
        raise Undefined(why_unranked(rows))

    left, right = st.columns(2, gap="medium")
    with left.container(border=True, height="stretch"):
        heading("Which learner?")
        if rows["cas"].notna().any():
            note("Higher [[CAS]]: circuits hold across the sources. Click a bar to look closer.")
            ranking_chart(chosen, rows, height=400)
        else:
            note("[[CAS]] compares a learner's circuits between two [[source]] domains or more.")
        link(chosen, "Ranking", "Compare the learners")
    with right.container(border=True, height="stretch"), section():
        heading("Which classes, for {}?", chosen.labels[chosen.learner.id])
        note("{} {}", drift_finding(chosen.drift), passed_over(chosen.drift))
        similarity_map(chosen, height=400)
        if len(chosen.classes) > MOST_LEGIBLE:
            note("The {} most notable of {} classes.", MOST_LEGIBLE, len(chosen.classes))
        if not chosen.drift.is_scored:
            note("A diagnosis on a [[held-out]] domain: no part of the score.")
        link(chosen, "Drift", "See why they drift")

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
    link(chosen, "Data", "Look at the images")
