"""What a model gets wrong on a domain: the confusion, its images, and what to do about them."""

import streamlit as st

from cas_core.errors import Undefined
from cas_core.estimates.mistakes import mistakes_of
from pages.parts import mistakes
from pages.parts.controls import learner_box
from pages.parts.frame import finish_frame, page, section
from pages.parts.image_cards import Cards, maps_toggle
from pages.parts.links import COMPARE, choice
from pages.parts.new_domains import domain_box

SIDEBAR = (domain_box, learner_box, mistakes.cell_boxes, maps_toggle)

with page("Mistakes", SIDEBAR, figures_first=True) as chosen:
    without_labels = st.query_params.get("basis") == mistakes.ESTIMATED
    found = None
    try:
        found = mistakes_of(chosen.study, chosen.learner, chosen.domain, without_labels)
    except Undefined as missing:
        mistakes.nothing_yet(chosen, missing)

    cards = Cards(chosen)
    if found and found.report.reason:
        mistakes.no_figure(chosen, found)
        mistakes.images_view(chosen, found, None, cards)
    elif found:
        cell = mistakes.chosen_cell(chosen, found)
        mistakes.headline(chosen, found, cell)
        left, right = st.columns(2, gap="medium")
        with left:
            mistakes.confusion_matrix(chosen, found, cell)
        with right:
            mistakes.class_verdicts(chosen, found)
        mistakes.images_view(chosen, found, cell, cards)
        finish_frame()
        with section():
            views = ["Human review", COMPARE] if chosen.fold.with_repairs[1:] else ["Human review"]
            if views[1:] and choice(chosen, "view", "Details", views) == COMPARE:
                mistakes.compare_view(chosen, found, cards)
            else:
                mistakes.review_view(chosen, found)
    finish_frame()
    cards.add_maps()
