"""The overview is the summary: for one domain, the model to take, what fails, and how sure."""

import streamlit as st

from cas_core.study.learner import stage_of
from pages.parts import overview as background
from pages.parts import overview as story
from pages.parts.activity import first_wait, is_running
from pages.parts.advised import following, overview_summary
from pages.parts.frame import banners, page, section
from pages.parts.overview import STYLE, export_menu, own_folder, pick_domain
from pages.parts.tour import tour_link
from pages.parts.widgets import finding

with page("Overview", sidebar=()) as chosen:
    study, summary = chosen.study, overview_summary(chosen)
    nothing_yet = {stage_of(learner) for learner in study.learners} <= {"waiting", "failed"}
    running = is_running(chosen.workspace, study.name)
    if nothing_yet and running:
        first_wait()
        st.stop()

    st.html(STYLE)
    focus = following(chosen, summary)
    with st.container(horizontal=True, vertical_alignment="center"):
        pick_domain(chosen, summary.domain)
        own_folder(chosen, running)
        st.space("stretch")
        tour_link(focus)
        export_menu(summary, chosen.setting)

    if running and summary.domain and not summary.learner.has("predictions", summary.domain):
        finding("The models are being run on <b>{}</b>.", summary.domain)
        st.stop()

    story.verdict(focus, summary)
    if nothing_yet:
        background.about(focus)
        st.stop()

    why = repair = None
    with st.container(key="cas-story"), section():
        story.sureness(focus, summary)
        with banners():
            story.cautions(summary)
        story.domains(focus, summary)
        failures = st.container()
        if summary.domain:
            failures, why, repair = failures.columns([50, 26, 24], gap="medium")
        with failures:
            story.failures(focus, summary)
    if repair:
        with repair, section():  # late, because a repair takes seconds to work out
            story.repair(focus, summary)

    with st.container(key="cas-background"):
        left, right = st.columns(2, gap="large")
        with right, section():
            background.rivals(focus, summary)
            if summary.domain is None:
                background.track_record(summary)
                story.gaps(summary)
        with left, section():
            background.circuits(focus, summary)
        if summary.domain is None:
            background.back_test(summary)
        background.about(focus)
    if why:
        with why, section():  # last, because its crops need the worker
            story.why(focus, summary)
