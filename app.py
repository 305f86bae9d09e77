"""The overview is the briefing: for one domain, the model to take, what fails, and how sure."""

import streamlit as st

from cas_core.study.readiness import stage_of
from pages.parts.shell.activity import first_wait, is_running
from pages.parts.shell.advised import following, overview_briefing
from pages.parts.shell.frame import banners, page, section
from pages.parts.shell.tour import tour_link
from pages.parts.views.overview import STYLE, background, story
from pages.parts.views.overview.domain_picker import own_folder, pick_domain
from pages.parts.views.overview.export import export_menu
from pages.parts.widgets.text import finding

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
        own_folder(chosen, running)
        st.space("stretch")
        tour_link(focus)
        export_menu(briefing, chosen.setting)

    if running and briefing.domain and not briefing.learner.has("predictions", briefing.domain):
        finding("The models are being run on <b>{}</b>.", briefing.domain)
        st.stop()

    story.verdict(focus, briefing)
    if nothing_yet:
        background.about(focus)
        st.stop()

    why = repair = None
    with st.container(key="cas-story"), section():
        story.sureness(focus, briefing)
        with banners():
            story.cautions(briefing)
        story.domains(focus, briefing)
        failures = st.container()
        if briefing.domain:
            failures, why, repair = failures.columns([50, 26, 24], gap="medium")
        with failures:
            story.failures(focus, briefing)
    if repair:
        with repair, section():  # late, because a repair takes seconds to work out
            story.repair(focus, briefing)

    with st.container(key="cas-background"):
        left, right = st.columns(2, gap="large")
        with right, section():
            background.rivals(focus, briefing)
            if briefing.domain is None:
                background.track_record(briefing)
                story.gaps(briefing)
        with left, section():
            background.circuits(focus, briefing)
        if briefing.domain is None:
            background.back_test(briefing)
        background.about(focus)
    if why:
        with why, section():  # last, because its crops need the worker
            story.why(focus, briefing)
