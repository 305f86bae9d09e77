"""Label a sample of a new domain, fit a model to that domain, and see what it gains."""

import streamlit as st

from cas_core.attention.cards import IMAGE_CARD_STYLE
from pages.parts.controls import learner_box
from pages.parts.frame import finish_frame, page, section
from pages.parts.labelling import labelling_panel, wait_for_a_pause
from pages.parts.new_domains import domain_box
from pages.parts.repair import no_domain, only_numbers, outcome, read_state

with page("Repair", (domain_box, learner_box), figures_first=True) as chosen:
    if not chosen.study.can_grow:
        only_numbers(chosen)
    elif state := read_state(chosen):
        st.html(f"<style>{IMAGE_CARD_STYLE}</style>")
        headline = st.container(gap="xsmall", key="cas-repair")
        left, right = st.columns(2, gap="medium")
        # A repair takes seconds to work out, so the next image to label comes first.
        with right, st.container(border=True, gap="xsmall"), section():
            labelling_panel(state)
        finish_frame()
        wait_for_a_pause()
        outcome(state, headline, left)
    else:
        no_domain(chosen)
