"""Fit a model to a new domain, see what that gains, and label the images that would help."""

import streamlit as st

from cas_core.figures.image_cards import STYLE
from pages.parts.shell.controls import learner_box
from pages.parts.shell.frame import finish_frame, page, section
from pages.parts.views.repair.labelling import labelling_panel, wait_for_a_pause
from pages.parts.views.repair.outcome import no_domain, only_numbers, outcome
from pages.parts.views.repair.state import read_state
from pages.parts.widgets.new_domains import domain_box

with page("Repair", (domain_box, learner_box), figures_first=True) as chosen:
    if chosen.study.is_abridged:
        only_numbers(chosen)
    elif state := read_state(chosen):
        st.html(f"<style>{STYLE}</style>")
        headline = st.container(gap="xsmall", key="cas-repair")
        left, right = st.columns(2, gap="medium")
        # A repair takes seconds to work out, so the next image to label comes first.
        with right, st.container(border=True, gap="xsmall"), section():
            labelling_panel(state)
        finish_frame()
        wait_for_a_pause(state)
        outcome(state, headline, left)
    else:
        no_domain(chosen)
