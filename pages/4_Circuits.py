"""Why a class falls on a new domain, and how any two of a model's circuits differ."""

import streamlit as st

from cas_core.circuits.explanation import Explanation, explanation
from cas_core.display.text import message
from cas_core.errors import Undefined
from pages.parts.advised import falling_domain
from pages.parts.circuits import circuits_view
from pages.parts.controls import ONE_CLASS, SLIDERS, other_class_box, units_box
from pages.parts.frame import page
from pages.parts.links import bound, change, hold
from pages.parts.new_domains import offer_judging
from pages.parts.put_off import need_compared_circuits
from pages.parts.selection import Selection
from pages.parts.story import story_view
from pages.parts.widgets import note

STORY, CIRCUITS = "Why it falls", "Two circuits"
# A link with one of these parameters is about the two circuits, unless `show` says otherwise.
OF_CIRCUITS = {"units", "other", "unit", "pins", "off", "view", "edges"}

shown = st.query_params.get("show")
if shown not in (STORY, CIRCUITS):
    shown = CIRCUITS if OF_CIRCUITS & set(st.query_params) else STORY
sidebar = (*ONE_CLASS, other_class_box, *SLIDERS)


def explained(chosen: Selection, domain: str) -> Explanation | None:
    """Return why the chosen class falls or, where that cannot be told, say why not."""
    try:
        return explanation(chosen.study, chosen.learner, domain, chosen.cls)
    except Undefined as missing:
        note("Why it falls in <b>{}</b> is not known. {}", domain, message(missing))
        offer_judging(chosen, chosen.learner)
        return None


with page("Circuits", (units_box, *sidebar) if shown == CIRCUITS else sidebar) as chosen:
    hold(**chosen.shown)
    domain = falling_domain(chosen) if chosen.study.can_grow else None
    found = explained(chosen, domain) if domain and shown == STORY else None
    if found or (domain and shown == CIRCUITS):
        view = bound("show", shown, lambda new: change(chosen, show=new, other=None))
        options = [STORY, CIRCUITS]
        st.segmented_control("View", options, required=True, label_visibility="collapsed", **view)
    if found:
        story_view(chosen, found)
    else:
        if shown == STORY:
            with st.sidebar:
                units_box(chosen)
        hold(show=CIRCUITS)
        need_compared_circuits(chosen)
        circuits_view(chosen)
