"""The overview: for one new domain, the model to take, what fails, why, and what to do next."""

import streamlit as st

from cas_core.estimates.references import is_judged
from cas_core.study.learner import stage_of
from pages.parts import overview
from pages.parts.activity import first_wait, is_running
from pages.parts.advised import following, summary_for
from pages.parts.frame import banners, page, section
from pages.parts.own_folder import own_folder
from pages.parts.tour import tour_link
from pages.parts.widgets import finding

with page("Overview", sidebar=()) as chosen:
    study, summary = chosen.study, summary_for(chosen)
    nothing_yet = {stage_of(learner) for learner in study.learners} <= {"waiting", "failed"}
    running = is_running(chosen.workspace, study.name)
    if nothing_yet and running:
        first_wait()
        st.stop()

    st.html(overview.STYLE)
    focus, domain = following(chosen, summary), summary.domain
    with st.container(horizontal=True, vertical_alignment="center"):
        overview.pick_domain(chosen, domain)
        own_folder(chosen)
        st.space("stretch")
        tour_link(focus)
        overview.export_menu(summary, chosen.setting)

    if running and domain and summary.reason and not is_judged(study, summary.learner, domain):
        finding("The images of <b>{}</b> are being assessed.", domain)
        st.stop()

    overview.verdict(focus, summary)
    if nothing_yet:
        overview.about(focus)
        st.stop()

    why = repair = None
    with st.container(key="cas-story"), section():
        overview.sureness(focus, summary)
        with banners():
            overview.cautions(summary)
        overview.domains(focus, summary)
        failures = st.container()
        if domain:
            failures, why, repair = failures.columns([46, 30, 24], gap="medium")
        with failures:
            overview.failures(focus, summary)
    if repair:
        with repair, section():  # late, because a repair takes seconds to work out
            overview.repair(focus, summary)

    with st.container(key="cas-background"):
        left, right = st.columns(2, gap="large")
        with left, section():
            overview.next_steps(focus, summary)
            overview.unknown_images(focus, summary)
            overview.about(focus)
        with right, section():
            overview.history(summary)
            overview.rivals(focus, summary)
    if why:
        with why, section():  # last, because its crops need the worker
            overview.why(focus, summary)
