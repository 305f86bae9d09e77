"""Where the models look, beside how they rank."""

import streamlit as st

from pages.parts.attention import CIRCUIT, Slots, maps_view, read_state, sidebar, toolbar
from pages.parts.cirl import cirl_view
from pages.parts.controls import class_box, learner_box, target_box
from pages.parts.examples import numbers_only
from pages.parts.frame import page
from pages.parts.links import choice
from pages.parts.put_off import need_circuits
from pages.parts.widgets import finding

VIEWS = {"Maps": maps_view, "CIRL": cirl_view}

with page("Attention", sidebar=(target_box, learner_box, class_box)) as chosen:
    if not chosen.study.can_grow:
        finding("[[LayerCAM|Attention maps]] show where in an image each model looks.")
        numbers_only(chosen, "Attention")
        st.stop()

    headline = st.container()
    tools = st.container(horizontal=True, vertical_alignment="center", key="cas-map-tools")
    remarks, body, wait = st.container(key="cas-map-remarks"), st.container(), st.container()
    with remarks:
        state = read_state(chosen)
        if state.kind == CIRCUIT or "unit" in st.query_params:
            models = [x for x in chosen.fold.with_repairs if x.id in state.beside]
            domains = (*chosen.fold.sources, *state.domains)
            need_circuits(chosen, [chosen.learner, *models], lambda _: domains)
    with tools:
        view = choice(chosen, "view", "View", list(VIEWS))
        state = toolbar(state, remarks, grid=view != "CIRL")
    with st.sidebar:
        sidebar(state, grid=view != "CIRL")
    with body:
        VIEWS[view](state, Slots(headline, remarks, wait))
