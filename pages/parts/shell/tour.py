"""The guided tour: a bar on each page that says what to look at, in the chosen study's names."""

from collections.abc import Callable
from typing import NamedTuple

import streamlit as st

from cas_core.errors import CasError
from cas_core.report.markup import Markup, listed, markup
from pages.parts.shell.links import HOME, TOUR, link, linked, modes, page_files
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import say


class Step(NamedTuple):
    title: str
    words: Callable[[Selection], Markup]
    can_show: Callable[[Selection], bool]


def _images(chosen: Selection) -> Markup:
    target = chosen.domain
    return markup(
        "The same classes come in several styles, or [[domain|domains]]. The models learned from "
        "{}. Will they know them in a style that they have never seen{}?",
        listed(chosen.fold.sources),
        markup(", such as <b>{}</b>", target) if target else "",
    )


def _heatmap(chosen: Selection) -> Markup:
    return markup(
        "For each class, <b>{}</b> relies on a few of its parts: a [[circuit]]. A blue diagonal "
        "means the same parts in every domain. The fainter a cell there, the more that class "
        "[[drift|drifts]]. Click one to follow it.",
        chosen.labels[chosen.learner.id],
    )


def _circuit(chosen: Selection) -> Markup:
    return markup(
        "Each mark is a [[unit]] that the model uses for <b>{}</b>. The lost ones serve only in "
        "<b>{}</b>, and the gained ones only in <b>{}</b>. The more are shared, the more it sees "
        "one thing in both.",
        chosen.classes[chosen.cls],
        *chosen.pair,
    )


def _attention(chosen: Selection) -> Markup:
    return markup(
        "Bright regions support <b>{}</b>. A model that looks at the thing itself has less to "
        "lose in a new domain than one that looks at its background. A × marks a wrong answer.",
        chosen.classes[chosen.cls],
    )


def _ranking(chosen: Selection) -> Markup:
    return markup(
        "[[CAS]] sums this up over all {} classes: it is high where each keeps a circuit of its "
        "own across domains. It is a second opinion; a ★ marks the [[model to take]].",
        len(chosen.classes),
    )


def _has_images(chosen: Selection) -> bool:
    try:
        chosen.study.image_reader(chosen.fold.catalog)
    except CasError:
        return False
    return True


def _has_circuits(chosen: Selection) -> bool:
    return sum(chosen.learner.has("effects", domain) for domain in chosen.domains) > 1


def _has_maps(chosen: Selection) -> bool:
    return _has_images(chosen) and chosen.learner.folder.has_weights()


def _has_ranking(chosen: Selection) -> bool:
    return len(chosen.fold.sources) > 1 and _has_circuits(chosen)


STEPS = {
    "Data": Step("The images", _images, _has_images),
    "Drift": Step("The heatmap", _heatmap, _has_circuits),
    "Circuits": Step("The circuit", _circuit, _has_circuits),
    "Attention": Step("Where it looks", _attention, _has_maps),
    "Ranking": Step("The ranking", _ranking, _has_ranking),
}


def tour_link(chosen: Selection) -> None:
    if pages := _pages(chosen):
        link(chosen, pages[0], "Tour", **{TOUR: 1})


def tour_bar(chosen: Selection, page: str) -> None:
    if TOUR not in modes() or page not in STEPS:
        return
    pages = _pages(chosen, page)
    place = pages.index(page)
    with st.container(key="cas-tour", horizontal=True, vertical_alignment="center", wrap=False):
        title = markup("<b>{} of {}. {}.</b>", place + 1, len(pages), STEPS[page].title)
        say("{} {}", title, STEPS[page].words(chosen))
        st.page_link(page_files()[page], label="End", query_params=linked(chosen, **{TOUR: None}))
        if place:
            st.page_link(page_files()[pages[place - 1]], label="Back", query_params=linked(chosen))
        if page == pages[-1]:
            link(chosen, HOME, "To the briefing", **{TOUR: None})
        else:
            # The maps show the class and the two domains whose circuits were just compared.
            link(chosen, pages[place + 1], "Next", **chosen.shown if page == "Circuits" else {})


def _pages(chosen: Selection, current: str | None = None) -> list[str]:
    """Without the steps that would be empty. A saved link to one still finds its way on."""
    return [page for page, step in STEPS.items() if page == current or step.can_show(chosen)]
