"""What a repair does to each class and to single images, or why there is none."""

from contextlib import suppress

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.analysis.classes.repair import Comparison
from cas_core.analysis.classes.repair_effect import RepairEffect, repair_effect
from cas_core.errors import Undefined
from cas_core.figures.image_cards import changes_html
from cas_core.figures.mistakes import recall_changes
from cas_core.metrics.refitting import Declined
from cas_core.report.markup import counted, message
from pages.parts.shell.example import numbers_only
from pages.parts.shell.links import HOME, link
from pages.parts.shell.selection import Selection
from pages.parts.views.repair.actions import actions, earlier_repairs
from pages.parts.views.repair.sentences import evidence, verdict
from pages.parts.views.repair.state import RepairState
from pages.parts.widgets.charts import chart
from pages.parts.widgets.new_domains import link_to_domain, offer_features
from pages.parts.widgets.pictures import ImagesMissing
from pages.parts.widgets.tables import csv_button
from pages.parts.widgets.text import finding, heading, note, say

_MOST_CLASSES = 12
_MOST_IMAGES = 5
_WHAT_IT_IS = (
    "A [[repair]] fits the model's last layer to the new domain's images, in seconds and with no "
    "label. A few labels make it better, and a random sample of them measures it."
)


def no_domain(chosen: Selection) -> None:
    finding("A [[repair]] needs a [[domain]] that the model was not trained on.")
    say(_WHAT_IT_IS)
    with st.container(horizontal=True, gap="medium"):
        link_to_domain(chosen, "Repair", "Repair for {}")
        link(chosen, HOME, "Add a folder of new images")


def only_numbers(chosen: Selection) -> None:
    finding("A [[repair]] needs the model's weights and the new domain's images.")
    say(_WHAT_IT_IS)
    numbers_only(chosen, "Repair")


def outcome(state: RepairState, headline: DeltaGenerator, detail: DeltaGenerator) -> None:
    try:
        effect = repair_effect(state.study, state.made or state.parent, state.domain)
    except Undefined as reason:
        with headline:
            _no_comparison(state, reason)
        with detail:
            say(_WHAT_IT_IS)
            if not state.made:
                earlier_repairs(state)
        return
    with headline:
        finding("{}", verdict(state, effect))
        note("{}", evidence(state, effect))
        actions(state)
    with detail:
        _by_class(effect.comparison)
        _changed_images(state, effect)


def _no_comparison(state: RepairState, reason: Undefined) -> None:
    model, domain = state.model, state.domain
    if state.made:
        finding("The [[repair]] of {} for {} is made, but cannot be checked.", model, domain)
        note("{}", message(reason))
        actions(state)
    elif isinstance(reason, Declined):
        finding("No [[repair]] of <b>{}</b> is offered for <b>{}</b>.", model, domain)
        say("{}", message(reason))
    else:
        finding("{} cannot be repaired for {} yet.", model, domain)
        if not offer_features(state.chosen, "A repair is fitted to the model's features."):
            say("{}", message(reason))


def _by_class(found: Comparison) -> None:
    classes = found.classes
    present = int(classes["before"].count())
    which = "each class" if present <= _MOST_CLASSES else "the classes that change most"
    with st.container(gap="xxsmall"):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            heading("{}[[recall]] of {}", f"{found.after.basis.title()} ", which)
            csv_button(classes, "before-and-after")
        figure = recall_changes(classes, ("before", "Before"), ("after", "After"), _MOST_CLASSES)
        chart(figure, "before-and-after", height=130 + 20 * min(max(present, 7), _MOST_CLASSES))


def _changed_images(state: RepairState, effect: RepairEffect) -> None:
    shown = effect.examples(_MOST_IMAGES)
    if shown.empty:
        return
    with suppress(ImagesMissing, Undefined):  # the labelling panel says why
        pixels = state.pixels(shown.index.tolist())
        some = f"{len(shown)} of the " * (len(shown) < len(effect.changed))
        heading("{}{} that it changes", some, counted(len(effect.changed), "answer"))
        st.html(changes_html(pixels, shown))
