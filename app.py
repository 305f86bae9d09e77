"""The overview is the briefing: for one domain, the model to take, what fails, and how sure."""

import streamlit as st

from cas_core.report import advice
from cas_core.study.readiness import stage_of
from pages.parts.shell.activity import first_wait, is_running
from pages.parts.shell.advised import following, overview_briefing
from pages.parts.shell.example import introduce
from pages.parts.shell.frame import page, section
from pages.parts.shell.tour import tour_link
from pages.parts.views.overview import STYLE, background, story, why
from pages.parts.views.overview.domain_picker import add_folder, pick_domain
from pages.parts.views.overview.export import export_menu
from pages.parts.widgets.text import finding, note

with page("Overview", sidebar=()) as chosen:
    study, briefing = chosen.study, overview_briefing(chosen)
    nothing_yet = {stage_of(learner) for learner in study.learners} <= {"waiting", "failed"}
    running = is_running(chosen.workspace, study.name)
    if nothing_yet and running:
        first_wait()
        st.stop()

    st.html(STYLE)
    focus = following(chosen, briefing)
    with st.container(horizontal=True, vertical_alignment="center"):
        pick_domain(chosen, briefing.domain)
        add_folder(chosen, running)
        st.space("stretch")
        tour_link(focus)
        export_menu(briefing, chosen.setting)
    if study.is_abridged:
        with st.sidebar:
            introduce(chosen)

    if running and briefing.domain and not briefing.learner.has("predictions", briefing.domain):
        finding("The models are being run on <b>{}</b>.", briefing.domain)
        st.stop()

    finding("{}", advice.verdict(briefing))
    if nothing_yet:
        background.about(focus)
        st.stop()

    with st.container(key="cas-story"), section():
        note("{}", advice.sureness(briefing))
        story.cautions(briefing)
        story.domains(focus, briefing)
        left, right = st.columns([7, 3], gap="large")
        with left:
            story.failures(focus, briefing)
        story.questions(focus, briefing)
        with right, section():  # last, because a repair takes seconds to work out
            if briefing.domain:
                story.repair(focus, briefing)
            else:
                story.track_record(briefing)

    reasons = st.container(key="cas-why", gap="xsmall")
    with st.container(key="cas-background"):
        left, right = st.columns(2, gap="large")
        with right, section():
            background.rivals(focus, briefing)
            if briefing.domain is None:
                story.gaps(briefing)
        with left, section():
            background.circuits(focus, briefing)
        if briefing.domain is None:
            background.back_test(briefing)
        background.about(focus)
    with reasons, section():  # last, because its crops need the worker
        why.why(focus, briefing)
