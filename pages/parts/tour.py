"""The guided tour: a bar that follows one failing class on one new domain, from page to page.

It goes from the class's pictures, by its drift, its concepts and its attention maps, to the repair.
The class, the domain and the model travel in the URL. A step that would be empty is left out, and
each step's words name only what its page has for this study.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import streamlit as st

from cas_core.attention.cirl import twins_of
from cas_core.attention.columns import can_draw
from cas_core.circuits.explanation import explanation
from cas_core.display.text import Markup, joined, listed, markup
from cas_core.display.theme import jpeg_url
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import class_report
from cas_core.estimates.repair import original_of, propose_repair, repairs_of
from cas_core.report.summary import wrong_images
from cas_core.study.pictures import first_images, thumbnails
from pages.parts.links import HOME, TOUR, link, linked, modes, page_files
from pages.parts.selection import Selection, select
from pages.parts.widgets import say

_CHANGES = {
    "lost": "A lost one spoke for it in the sources, and is weaker now.",
    "gained": "A gained one speaks for another class.",
}


class Step(NamedTuple):
    """One page of the tour. `words` takes the selection, its class's name and its new domain."""

    title: str
    words: Callable[[Selection, str, str], Markup]
    can_show: Callable[[Selection], bool] = lambda chosen: True


def tour_link(chosen: Selection) -> None:
    """Draw the link that starts the tour, if a class fails on the new domain.

    It follows a repaired model's parent, since the repair is where it ends.
    """
    with suppress(Undefined):
        parent = original_of(chosen.study, chosen.learner)
        start = select(chosen.study, chosen.changed(learner=parent.id))
        worst = start.worst_class(start.domain) if start.domain else None
        if worst is not None:
            subject = {"cls": start.classes[worst], "domain": start.domain, TOUR: 1}
            link(start, _pages(start)[0], "Tour", **subject)


def tour_bar(chosen: Selection, page: str) -> None:
    """Draw the tour's bar if the tour is on. On a page that is no step, it leads back."""
    if TOUR not in modes() or chosen.domain is None:
        return
    name, pages = chosen.classes[chosen.cls], _pages(chosen)
    subject = {"cls": name, "domain": chosen.domain}

    def aside(label: str, to: str, **changes: object) -> None:
        st.page_link(page_files()[to], label=label, query_params=linked(chosen, **changes))

    with st.container(key="cas-tour", horizontal=True, vertical_alignment="center"):
        if page not in pages:
            say("The tour follows <b>{}</b> in <b>{}</b>.", name, chosen.domain)
            aside("End", page, **{TOUR: None})
            link(chosen, pages[0], "To its start", **subject)
            return
        step, place = STEPS[page], pages.index(page)
        words = step.words(chosen, name, chosen.domain)
        _pictures(chosen, chosen.domain)
        say("<b>{} of {}. {}.</b> {}", place + 1, len(pages), step.title, words)
        aside("End", page, **{TOUR: None})
        if place:
            aside("Back", pages[place - 1], **subject)
        if page == pages[-1]:
            link(chosen, HOME, "To the summary", cls=None, **{TOUR: None})
        else:
            link(chosen, pages[place + 1], "Next", **subject)


def _pages(chosen: Selection) -> list[str]:
    return [page for page, step in STEPS.items() if step.can_show(chosen)]


def _mistakes(chosen: Selection, name: str, domain: str) -> Markup:
    return markup(
        "The model learned from {}. We follow <b>{}</b> in <b>{}</b>, a [[domain]] that it has not "
        "learned from. The framed cell is what it takes that class for, and its images are {}.",
        listed(chosen.fold.sources),
        name,
        domain,
        "below" if _has_images(chosen) else "listed below",
    )


def _drift(chosen: Selection, name: str, domain: str) -> Markup:
    opening = "The model knows <b>{}</b> by a few of its parts: a [[circuit]]. Its cell is framed."
    parts = [markup(opening, name)]
    if _has_circuits(chosen):
        parts.append(markup("The paler it is in S, the more those parts change in {}.", domain))
    if _has_features(chosen):
        parts.append(markup("The paler it is in R, the less {} sets them off.", domain))
    return joined(parts)


def _concepts(chosen: Selection, name: str, domain: str) -> Markup:
    if chosen.study.can_grow:
        with suppress(Undefined):
            found = explanation(chosen.study, chosen.learner, domain, chosen.cls)
            if not found.falls:
                words = (
                    "<b>{}</b> does hardly worse in <b>{}</b> than in the sources: it has no fall."
                )
                return markup(words, name, domain)
            unit = markup("[[concept]]" if found.concepts else "[[unit|channel]]")
            opening = "Each card is a {} that costs <b>{}</b> in <b>{}</b>."
            changes = (markup(_CHANGES[each]) for each in found.units["change"].unique())
            return joined([markup(opening, unit, name, domain), *changes])
    return markup(
        "Each mark is a [[unit]] that the model uses for <b>{}</b>. The lost ones serve only in "
        "<b>{}</b>, and the gained ones only in <b>{}</b>.",
        name,
        *chosen.pair,
    )


def _attention(chosen: Selection, name: str, domain: str) -> Markup:
    words = markup(
        "In these images from <b>{}</b>, bright regions speak for <b>{}</b>.", domain, name
    )
    if chosen.fold.has_ranking and len(twins_of(chosen.fold, chosen.learner).ids) == 2:
        more = (
            "[[CIRL]] is trained to ignore style. Its maps stand beside ERM's, under their [[CAS]]."
        )
    else:
        more = "A model that looks at the background has more to lose in a new domain."
    return joined([words, markup(more)])


def _repair(chosen: Selection, name: str, domain: str) -> Markup:
    words = markup("A [[repair]] fits the model's last layer to <b>{}</b>, in seconds.", domain)
    try:
        parent = original_of(chosen.study, chosen.learner)
        is_made = repairs_of(chosen.study, parent, domain)
        is_declined = not is_made and propose_repair(chosen.study, parent, domain).objection
    except CasError:  # the page says what it lacks
        return words
    if is_declined:
        return joined([words, markup("Here it is declined, for the reason below.")])
    return joined([words, markup("The chart shows what it does for <b>{}</b> and the rest.", name)])


def _pictures(chosen: Selection, domain: str) -> None:
    """Draw the class as the model learned it, and one of its new images that goes wrong."""
    study, learner = chosen.study, chosen.learner
    with suppress(CasError):
        report, source = class_report(study, learner, domain), learner.fold.sources[-1]
        worst = [each for each in report.weakest if each.number == chosen.cls]
        wrong = [image for each in worst for image, _ in wrong_images(report, each, 1)]
        known = first_images(study, learner, source, 1).get(chosen.classes[chosen.cls], [])
        if known and wrong:
            tags = [
                markup('<img alt="An image from {}" src="{}">', name, jpeg_url(picture))
                for name, ids in ((source, known), (domain, wrong))
                for picture in thumbnails(study, learner, name, ids)
            ]
            st.html(markup('<div class="cas-followed">{}→{}</div>', *tags), width="content")


def _has_images(chosen: Selection) -> bool:
    try:
        chosen.study.image_reader(chosen.study.catalog_of(chosen.learner, chosen.domain))
    except CasError:
        return False
    return True


def _has_circuits(chosen: Selection) -> bool:
    return chosen.domain is not None and chosen.learner.has("effects", chosen.domain)


def _has_features(chosen: Selection) -> bool:
    return chosen.domain is not None and chosen.learner.has("features", chosen.domain)


def _has_units(chosen: Selection) -> bool:
    return _has_circuits(chosen) or _has_features(chosen)


def _has_maps(chosen: Selection) -> bool:
    return _has_images(chosen) and can_draw(chosen.learner)


STEPS = {
    "Mistakes": Step("What fails", _mistakes),
    "Drift": Step("What changes", _drift, _has_units),
    "Circuits": Step("Why it falls", _concepts, _has_units),
    "Attention": Step("Where it looks", _attention, _has_maps),
    "Repair": Step("The repair", _repair),
}
