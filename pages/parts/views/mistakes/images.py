"""The images of the chosen cell, or of all mistakes, in the order of their doubt."""

import streamlit as st

from cas_core.analysis.classes.mistakes import Cell, Mistakes
from cas_core.report.markup import Markup, counted, markup
from pages.parts.shell.links import in_url
from pages.parts.shell.selection import Selection
from pages.parts.views.mistakes.cards import Cards
from pages.parts.widgets.text import heading, note

_SCOPES = {"cell": "This cell", "mistakes": "All mistakes", "all": "All images"}
_ORDERS = {"most": "Most doubt first", "least": "Least doubt first"}


def images_view(chosen: Selection, found: Mistakes, cell: Cell | None, cards: Cards) -> None:
    """With no cell, it shows all images."""
    with st.container(horizontal=True, vertical_alignment="center", key="cas-card-tools"):
        title = st.container()
        scope = _pick(chosen, "show", "Images", _SCOPES, 130) if cell else "all"
        order = _pick(chosen, "sort", "Order", _ORDERS, 160)
    cell = cell if scope == "cell" else None
    among = found.in_cell(cell) if cell else found.wrong if scope == "mistakes" else None
    rows = found.by_doubt(among, falling=order == "most")
    with title:
        what = "" if scope == "all" else _described(found, cell)
        heading("{}{}", counted(len(rows), "image"), what)
    if cell and found.is_estimated and found.counts[cell] and not len(rows):
        note("The estimate adds up small chances. No one image most likely belongs in this cell.")
    cards.show(found, rows, "images", f"{scope}-{order}-{cell}")


def _described(found: Mistakes, cell: Cell | None) -> Markup:
    if cell is None:
        return markup(" that the model {}gets wrong", "probably " * found.is_estimated)
    true, predicted = (found.outlook.learner.classes[index] for index in cell)
    of = markup(", likely of {}," if found.is_estimated else " of {}", true)
    return of + (" classified correctly" if true == predicted else f" taken for {predicted}")


def _pick(chosen: Selection, name: str, label: str, options: dict[str, str], width: int) -> str:
    value = asked if (asked := st.query_params.get(name)) in options else next(iter(options))
    st.selectbox(
        label,
        list(options),
        format_func=options.__getitem__,
        label_visibility="collapsed",
        width=width,
        **in_url(chosen, name, value),
    )
    return str(value)
