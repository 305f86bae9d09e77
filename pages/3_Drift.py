"""Which classes drift on a new domain, and whether that does harm."""

import streamlit as st

from pages.parts import drift
from pages.parts.controls import EVERYTHING, units_box
from pages.parts.frame import finish_frame, page, section
from pages.parts.links import hold
from pages.parts.put_off import need_compared_circuits

with page("Drift", (units_box, *EVERYTHING), figures_first=True) as chosen:
    need_compared_circuits(chosen)
    state = drift.read_state(chosen)
    hold(**chosen.shown)
    with st.container(gap="xsmall"):
        drift.headline(state)

    shown = drift.shown_classes(state)
    is_wide = drift.is_wide(shown)
    wiring, harm = (st.container(), st.container()) if is_wide else st.columns(2, gap="medium")
    with wiring, st.container(gap="xxsmall"):
        drift.similarity_heatmap(state, shown)
    with harm, st.container(gap="xxsmall"):
        drift.response_heatmap(state, shown)
    finish_frame()

    with section():
        drift.chosen_cell(state)
    with section():
        drift.class_table(state)
    state.previews.send()
