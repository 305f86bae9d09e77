"""Which classes drift, and which are entangled."""

import streamlit as st

from cas_core.circuits.drift import MOST_LEGIBLE, ORDERS, drift_finding, drift_summary, matching
from cas_core.display.text import message
from pages.parts.activity import offer_more
from pages.parts.charts import legible_classes, similarity_map
from pages.parts.controls import EVERYTHING, units_box
from pages.parts.drift import (
    cell_view,
    classes_view,
    domains_view,
    pairs_view,
    recall_view,
    trial_view,
)
from pages.parts.frame import finish_frame, page, section
from pages.parts.links import bound, change, choice
from pages.parts.widgets import finding, note, notice

VIEWS = {"Classes": classes_view, "Pairs": pairs_view, "Class × domain": domains_view}
NEIGHBOURS = 6

with page("Drift", (units_box, *EVERYTHING), figures_first=True) as chosen:
    drift, count = chosen.drift, len(chosen.classes)
    finding("{}", drift_finding(drift))
    with st.container(gap="xsmall"):
        if drift.why_no_floor:
            with st.container(horizontal=True, vertical_alignment="center"):
                notice("{} Nothing is marked.", message(drift.why_no_floor))
                offer_more(chosen)
        elif not drift.is_empty:
            note("{}", drift_summary(drift))
        if chosen.setting.units == "backbone":
            notice("This is a diagnosis in [[backbone units]]. It is no part of the score.")
        elif not drift.is_scored:
            notice("This is a diagnosis on a [[held-out]] domain. It is no part of the score.")

    search = st.query_params.get("find", "")
    whole = count > MOST_LEGIBLE and st.query_params.get("all") == "1"
    left, right = (st.container(), st.container()) if whole else st.columns(2, gap="medium")
    with left:
        with st.container(horizontal=True, vertical_alignment="center"):
            order = choice(chosen, "order", "Order the classes by", list(ORDERS))
            st.text_input(
                "Find a class",
                placeholder="Find a class",
                icon=":material/search:",
                label_visibility="collapsed",
                **bound("find", search, lambda text: change(chosen, find=text or None)),
            )
        found = matching(drift, search, NEIGHBOURS) if search else set()
        wanted = found or set(range(count) if whole else legible_classes(chosen))
        shown = [index for index in ORDERS[order](drift) if index in wanted]
        similarity_map(chosen, 620 if whole and not found else 470, shown)
        if search:
            note(
                "Matches for “{}”, and the classes most like them."
                if found
                else "No class's name holds “{}”.",
                search,
            )
        elif count > MOST_LEGIBLE:
            st.toggle(
                f"Show all {count} classes"
                + (": drag to zoom" if whole else f", not the {MOST_LEGIBLE} most notable"),
                **bound("all", whole, lambda on: change(chosen, all=1 if on else None)),
            )
    add_crops = None
    with right, section():
        add_crops = cell_view(chosen)
    finish_frame()
    with left, section():
        recall_view(chosen, shown)
        trial_view(chosen)

    with section():
        VIEWS[choice(chosen, "view", "Details", list(VIEWS))](chosen, shown)
    if add_crops is not None:
        add_crops()
