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
        "Bright regions speak for <b>{}</b>. A model that looks at the thing itself has less to "
        "lose in a new domain than one that looks at its background. A × marks a wrong answer.",
        chosen.classes[chosen.cls],
    )


def _ranking(chosen: Selection) -> Markup:
    return markup(
        "[[CAS]] sums this up over all {} classes: it is high where each keeps a circuit of its "
        "own across domains. It is a second opinion; a ★ marks the [[model to take]].",
        len(chosen.classes),
    )


STEPS = {
    "Data": Step("The images", _images),
    "Drift": Step("The heatmap", _heatmap),
    "Circuits": Step("The circuit", _circuit),
    "Attention": Step("Where it looks", _attention),
    "Ranking": Step("The ranking", _ranking),
}
_NEED_IMAGES = ("Data", "Attention")


def tour_link(chosen: Selection) -> None:
    link(chosen, _pages(chosen)[0], "Take the tour", **{TOUR: 1})


def tour_bar(chosen: Selection, page: str) -> None:
    if TOUR not in modes() or page not in (pages := _pages(chosen, page)):
        return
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


def _pages(chosen: Selection, here: str | None = None) -> list[str]:
    """Without images, the steps that would be empty are left out, unless a link leads to one."""
    try:
        chosen.study.image_reader(chosen.fold.catalog)
    except CasError:
        return [page for page in STEPS if page == here or page not in _NEED_IMAGES]
    return list(STEPS)
