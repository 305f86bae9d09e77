"""Below the overview's first screen: the circuits, the other models, and the study itself."""

import streamlit as st

from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import Undefined
from cas_core.figures.similarity import MOST_LEGIBLE
from cas_core.report import advice, cards
from cas_core.report.drift_text import drift_finding, passed_over
from cas_core.report.markup import counted, listed, markup, message
from cas_core.report.trial_table import trial_frame, trial_table
from cas_core.study.readiness import stages
from pages.parts.shell.activity import offer_more
from pages.parts.shell.advised import on_its_class
from pages.parts.shell.example import rebuilding
from pages.parts.shell.links import link
from pages.parts.shell.selection import Selection, select
from pages.parts.widgets.similarity import similarity_map
from pages.parts.widgets.tables import csv_button
from pages.parts.widgets.text import heading, note, say


def circuits(focus: Selection, briefing: Briefing) -> None:
    heading("What changes inside the model")
    clicked = {name: st.query_params[name] for name in ("cls", "other") if name in st.query_params}
    focus = select(focus.study, on_its_class(focus, briefing).changed(**clicked)).in_units
    try:
        note("{} {}", drift_finding(focus.drift), passed_over(focus.drift))
    except Undefined as missing:
        note("{}", message(missing))
        offer_more(focus)
        return
    similarity_map(focus, height=400)
    if len(focus.classes) > MOST_LEGIBLE:
        note("The {} most notable of {} classes.", MOST_LEGIBLE, len(focus.classes))
    if focus.learner.adapter_view:
        note("These circuits are of [[backbone units]], which are no part of [[CAS]].")
    elif not focus.drift.is_scored:
        note("A diagnosis on a new domain: no part of [[CAS]].")
    link(focus, "Drift", "See why they drift")


def rivals(focus: Selection, briefing: Briefing) -> None:
    heading("How the model was chosen")
    note("{}", advice.how_it_was_chosen(briefing))
    if table := cards.rivals_table(briefing):
        st.html(table)
    link(focus, "Ranking", "Compare the models")


def track_record(briefing: Briefing) -> None:
    heading("How this advice fared")
    st.html(cards.trust_card(briefing.track_record))


def back_test(briefing: Briefing) -> None:
    if record := briefing.track_record:
        heading("The back-test, domain by domain")
        note("Each row gives the advice without one domain, and then checks it on that domain.")
        with st.container(gap=None):
            st.html(trial_table(record))
            csv_button(trial_frame(record), "advice")


def about(focus: Selection) -> None:
    study, fold = focus.study, focus.fold
    heading("About this study")
    count = stages(study.learners)
    say(
        "It has {} in {}{}. This [[fold]] learns {} from {}{}.",
        counted(count.total(), "model"),
        counted(len(study.folds), "fold"),
        f", of which {count['failed']} failed" if count["failed"] else "",
        counted(len(fold.classes), "class", "classes"),
        listed(fold.sources, most=8),
        markup(", and holds <b>{}</b> out", fold.target) if fold.target else "",
    )
    if study.description:
        note("{}", study.description)
    if study.is_abridged:
        rebuilding(focus)
    else:
        link(focus, "Data", "Look at the images")
