"""Pages of image cards. The pictures come at once, and their attention maps last."""

from math import ceil
from typing import NamedTuple

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.attention.cards import IMAGE_CARD_STYLE, Card, cards_html
from cas_core.attention.columns import USUAL_METHOD, Column
from cas_core.attention.grid import GRID_STYLE as RAMP_STYLE
from cas_core.attention.grid import legend_html
from cas_core.attention.maps import map_sheet
from cas_core.display.glossary import TERMS
from cas_core.display.text import Markup, joined, markup, message
from cas_core.errors import CasError
from cas_core.estimates.mistakes import Mistakes
from cas_core.metrics import Integers
from cas_core.settings.base import key_of
from cas_core.settings.tasks import Values
from cas_core.study.pictures import Picture, pictures_in, readable, shown_pixels
from pages.parts.links import bound, change, read_only
from pages.parts.pictures import images_or_link, reading_images
from pages.parts.selection import Selection
from pages.parts.widgets import csv_button, note, percent, table

_A_PAGE = {True: 10, False: 16}  # two rows, with maps and without
_PAGER_WIDTH = 280
_MAPPED = "mapped-cards"


class _Page(NamedTuple):
    slot: DeltaGenerator
    legend: DeltaGenerator
    pictures: list[Picture]
    cards: list[Card]
    key: str


def maps_toggle(chosen: Selection) -> None:
    """Choose whether the cards get attention maps."""
    if chosen.learner.folder.has_weights():
        shown = bound("maps", _wants_maps(), lambda on: change(chosen, maps=None if on else 0))
        st.toggle("Attention maps", help=TERMS[USUAL_METHOD], **shown)


class Cards:
    """The cards of one run of a page."""

    def __init__(self, chosen: Selection) -> None:
        self.chosen = chosen
        self.with_maps = _wants_maps() and chosen.learner.folder.has_weights()
        self._waiting: list[_Page] = []
        st.html(f"<style>{IMAGE_CARD_STYLE}{RAMP_STYLE}</style>")

    def show(
        self, found: Mistakes, rows: Integers, name: str, about: str, rival: Mistakes | None = None
    ) -> None:
        """Show some of a model's images, a page at a time, or list them if they are not at hand.

        `name` names the download. The pages start anew whenever `about` changes.
        """
        if not len(rows):
            return
        listing = found.images(rows)
        if rival:
            listing["other_model"] = rival.images(rows)["predicted"]
        with images_or_link(self.chosen, "Mistakes"), reading_images():
            self._draw(self._page(found.files.iloc[rows], listing, name, about))
            return
        columns = {"path": "Image", "label": "Label", "likely": "Likely", "predicted": "Predicted"}
        columns |= {"other_model": "Other model", "doubt": percent("Doubt", "doubt")}
        filled = listing.columns[listing.notna().any()]
        table(listing, name, {x: columns[x] for x in columns if x in filled}, visible_rows=5)

    def add_maps(self) -> None:
        """Add the attention maps. Call it last: the first answer of a worker takes seconds."""
        for page in self._waiting:
            self._with_maps(page)

    def _page(self, files: pd.DataFrame, listing: pd.DataFrame, name: str, about: str) -> _Page:
        learner, size = self.chosen.learner, _A_PAGE[self.with_maps]
        pages = ceil(len(files) / size)
        pager = f"page-{name}-{key_of(learner.id, self.chosen.domain, about, pages)}"
        start = (st.session_state.get(pager, 1) - 1) * size
        pictures = pictures_in(self.chosen.study, learner, files[start : start + size])
        rows = listing[start : start + size].itertuples(index=False)
        pixels = shown_pixels(pictures, learner)
        cards = [Card(x, *row) for x, row in zip(pixels, rows, strict=True)]
        slot = st.container(key=f"cas-cards-{name}").empty()
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            legend = st.container()
            if pages > 1:
                st.pagination(pages, max_visible_pages=5, width=_PAGER_WIDTH, key=pager)
            csv_button(listing, name)
        return _Page(
            slot, legend, pictures, cards, key_of(learner.id, [int(x.id) for x in pictures])
        )

    def _draw(self, page: _Page) -> None:
        with page.legend:
            legend = [markup("True → predicted class, and [[doubt]].")]
            if any(card.likely for card in page.cards):
                legend.append(markup("A ? marks a likely class."))
            if self.with_maps:
                ramp = Markup(legend_html(signed=False))
                legend.append(markup(f"[[{USUAL_METHOD}|Attention]] {{}}", ramp))
            note("{}", joined(legend))
        if self.with_maps and page.key in st.session_state.get(_MAPPED, ()):
            self._with_maps(page)  # they are at hand, so the cards need not blink
        else:
            page.slot.html(cards_html(page.cards, self.with_maps))
            if self.with_maps:
                self._waiting.append(page)

    def _with_maps(self, page: _Page) -> None:
        heats: dict[int, Values | None] = {}
        try:
            learner = self.chosen.learner
            pictures = readable(page.pictures, learner, len(page.pictures))
            (cells,) = map_sheet(self.chosen.study, [Column(learner)], pictures, None).cells
            heats = {picture.id: cell.map for picture, cell in zip(pictures, cells, strict=True)}
            st.session_state.setdefault(_MAPPED, set()).add(page.key)
        except CasError as error:
            with page.legend:  # an error may name a path
                note("The maps cannot be drawn. {}", "" if read_only() else message(error))
        pairs = zip(page.cards, page.pictures, strict=True)
        cards = [card._replace(heat=heats.get(picture.id)) for card, picture in pairs]
        page.slot.html(cards_html(cards, with_maps=True))


def _wants_maps() -> bool:
    return st.query_params.get("maps") != "0"
