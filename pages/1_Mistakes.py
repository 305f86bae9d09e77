"""What a model gets wrong on a domain: the confusion, its images, and what to do about them."""

import streamlit as st

from cas_core.errors import Undefined
from cas_core.estimates.mistakes import mistakes_of
from pages.parts import mistakes as opening
from pages.parts.controls import learner_box
from pages.parts.frame import finish_frame, page, section
from pages.parts.links import COMPARE, choice
from pages.parts.mistakes import (
    Cards,
    Matrices,
    cell_boxes,
    classes_view,
    compare_view,
    images_view,
    maps_toggle,
    review_view,
)
from pages.parts.new_domains import domain_box, offer_features

VIEWS = {"Human review": review_view, "Classes": classes_view}
SIDEBAR = (domain_box, learner_box, cell_boxes, maps_toggle)

with page("Mistakes", SIDEBAR, figures_first=True) as chosen:
    hidden = st.query_params.get("basis") == opening.ESTIMATED
    found = None
    try:
        found = mistakes_of(chosen.study, chosen.learner, chosen.domain, hidden)
    except Undefined as missing:
        opening.nothing_yet(chosen, missing)

    cards = Cards(chosen)
    if found and found.class_report.reason:
        opening.no_figure(chosen, found)
        images_view(chosen, found, None, cards)
    elif found:
        cell = found.telling(chosen.chosen_class, chosen.chosen_other)
        opening.headline(chosen, found, cell)
        matrices = Matrices(chosen, found, cell)
        images_view(chosen, found, cell, cards)
        finish_frame()
        matrices.draw_circuits()
        if not found.class_report.witnesses:
            offer_features(chosen, "Doubt is the model's own, for want of its features.")
        with section():
            view = choice(chosen, "view", "Details", [*VIEWS, COMPARE])
            compare_view(chosen, found, cards) if view == COMPARE else VIEWS[view](chosen, found)
    finish_frame()
    cards.add_maps()
