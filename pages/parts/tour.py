"""The guided tour, a bar on each page that says what to look at, and the shipped examples."""

import shlex
from collections.abc import Callable
from threading import Lock
from typing import NamedTuple

import streamlit as st

from cas_core.display.text import Markup, listed, markup
from cas_core.errors import CasError
from cas_core.runs.examples import install_example
from cas_core.settings.requests import DIGITS_EXAMPLE, EXAMPLES, PACS_EXAMPLE, DownloadPacsRequest
from cas_core.study.workspace import Workspace
from pages.parts import activity
from pages.parts.links import HOME, PRESENT, TOUR, link, linked, modes, page_files, read_only
from pages.parts.selection import Selection
from pages.parts.widgets import note, notice, say

_DOWNLOAD = DownloadPacsRequest()
_installing = Lock()


def furnish(workspace: Workspace) -> None:
    """Add the examples to a workspace that has no study."""
    with _installing:
        if not (workspace.study_names() or read_only()):
            for name in EXAMPLES:
                install_example(workspace, name)


def introduce(chosen: Selection, page: str) -> None:
    """Say in the sidebar what an example is, and where to go from it."""
    if not chosen.study.can_grow:
        note("A real study on PACS, shipped as numbers only.")
        _way_to_pictures(chosen, page)
    elif chosen.study.name == DIGITS_EXAMPLE:
        _link_if_there(chosen, page, "Another example: PACS", PACS_EXAMPLE)


def numbers_only(chosen: Selection, page: str) -> None:
    """Draw what stands in for a view that needs images."""
    with st.container(horizontal=True, vertical_alignment="center"):
        notice("This example ships without images.")
        _link_if_there(chosen, page, "See this on the download", _DOWNLOAD.study)
        _link_if_there(chosen, page, "See this on the digits", DIGITS_EXAMPLE)


def rebuilding(chosen: Selection) -> None:
    """Say how the PACS example's models can be trained again."""
    note("With a copy of PACS, this trains all of its models again, in a few hours:")
    words = ["cas", "rebuild-example", "path/to/PACS", "--study", chosen.study.name]
    st.code(shlex.join(words), language=None, width="content")


def _way_to_pictures(chosen: Selection, page: str) -> None:
    workspace = chosen.workspace
    if workspace.study(_DOWNLOAD.study).exists():
        _link_if_there(chosen, page, "See PACS with its images", _DOWNLOAD.study)
    elif not (read_only() or PRESENT in modes()):
        st.button(
            "Download PACS",
            help="Fetches its images from the Hugging Face hub (about 200 MB) and two backbones, "
            "and measures three models on them that are already trained.",
            on_click=_download,
            args=(workspace,),
        )


def _download(workspace: Workspace) -> None:
    activity.start(workspace, [_DOWNLOAD])
    st.query_params.from_dict({"study": _DOWNLOAD.study})


def _link_if_there(chosen: Selection, page: str, label: str, study: str) -> None:
    if chosen.workspace.study(study).exists():
        link(chosen, page, label, study=study, view=st.query_params.get("view"))


class Step(NamedTuple):
    """One page of the tour."""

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
    """Draw the link that starts the tour."""
    if pages := _pages(chosen):
        link(chosen, pages[0], "Tour", **{TOUR: 1})


def tour_bar(chosen: Selection, page: str) -> None:
    """Draw the tour's bar, if the tour is on and this page is one of its steps."""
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
            link(chosen, HOME, "To the summary", **{TOUR: None})
        else:
            # The maps show the class and the two domains whose circuits were just compared.
            link(chosen, pages[place + 1], "Next", **chosen.shown if page == "Circuits" else {})


def _pages(chosen: Selection, current: str | None = None) -> list[str]:
    """Return the steps that are not empty. A saved link to an empty one still finds its way."""
    return [page for page, step in STEPS.items() if page == current or step.can_show(chosen)]
