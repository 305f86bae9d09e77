"""The sentences that open the Mistakes page, and the evidence that they rest on."""

import streamlit as st

from cas_core.analysis.classes.mistakes import Cell, Mistakes, mistakes_of
from cas_core.analysis.classes.outlook import Outlook
from cas_core.errors import Undefined
from cas_core.report.markup import Markup, counted, markup, message
from pages.parts.shell.links import choice, link
from pages.parts.shell.selection import Selection
from pages.parts.views.repair.labelling import RANDOM
from pages.parts.widgets.new_domains import link_to_domain, offer_features
from pages.parts.widgets.text import finding, note, say

MEASURED, ESTIMATED = "Measured", "Estimated"


def headline(chosen: Selection, found: Mistakes, cell: Cell) -> None:
    finding("On {}, {}.", place_of(chosen), _claim(chosen, found, cell))
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        note("{}", _evidence(chosen, found.outlook))
        best = mistakes_of(chosen.study, chosen.learner, chosen.domain)
        if best.is_estimated:
            link(chosen, "Repair", "Measure it", view=RANDOM)
        elif best.outlook.witnesses:
            choice(chosen, "basis", "Evidence", [MEASURED, ESTIMATED])
        if chosen.domain:
            label = "Before and after" if chosen.learner.record.repaired else "Repair it"
            link(chosen, "Repair", label)
        else:
            link_to_domain(chosen, "Mistakes", "See {}")


def no_figure(chosen: Selection, found: Mistakes) -> None:
    finding("No confident figure can be given for {}.", place_of(chosen))
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        note("{} Here is what the model itself is least sure of.", found.outlook.reason)
        _to_labels(chosen)


def nothing_yet(chosen: Selection, missing: Undefined) -> None:
    label = chosen.labels[chosen.learner.id]
    finding("The mistakes of {} on {} cannot be shown yet.", label, place_of(chosen))
    if not offer_features(chosen, "Without labels, mistakes are estimated from features."):
        say("{}", message(missing))
    if chosen.domain and chosen.learner.has("predictions", chosen.domain):
        _to_labels(chosen)


def place_of(chosen: Selection) -> str:
    return chosen.domain or "the sources"


def _to_labels(chosen: Selection) -> None:
    if st.query_params.get("basis") == ESTIMATED:
        link(chosen, "Mistakes", "Use the labels")
    else:
        link(chosen, "Repair", "Label a random sample", view=RANDOM)


def _claim(chosen: Selection, found: Mistakes, cell: Cell) -> Markup:
    model = (
        "the repaired model" if chosen.learner.record.repaired else chosen.labels[chosen.learner.id]
    )
    share = found.shares[cell]
    true, predicted = (chosen.classes[index] for index in cell)
    size = found.outlook.classes["images"][cell[0]]
    if not share >= 0:
        absent = "there is probably no image" if found.is_estimated else "no counted image is"
        return markup("{} of <b>{}</b>", absent, true)
    if found.is_estimated:
        part = markup("an estimated <b>{:.0%}</b> of the images", share)
    else:
        part = markup("<b>{:,.0f} of {}</b>", found.counts[cell], counted(size, "image"))
    if true == predicted:
        return markup("{} gets {} of <b>{}</b> right", model, part, true)
    return markup("{} takes {} of <b>{}</b> for <b>{}</b>", model, part, true, predicted)


def _evidence(chosen: Selection, found: Outlook) -> Markup:
    images = counted(found.images, "image")
    if found.basis == "estimated":
        basis = markup("[[estimated]] from {} without using a label", images)
    elif found.basis == "sources":
        basis = markup(
            "on {} from the [[sources alone]]", counted(found.images, "validation image")
        )
    elif chosen.learner.has_seen(str(found.domain)):
        basis = markup("[[measured]] on {} that the repair did not use", images)
    else:
        sample = "a random sample of " * (found.images < len(found.ids))
        basis = markup("[[measured]] on {}{}", sample, images)
    flattered = found.basis == "estimated" and chosen.learner.record.repaired
    return markup(
        "Accuracy <b>{:.0%}</b> (90% interval {:.0%} to {:.0%}), {}.{}",
        *(found.accuracy, found.low, found.high, basis),
        " An estimate flatters a repair." if flattered else "",
    )
