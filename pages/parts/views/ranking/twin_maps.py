"""Where CIRL and its ERM twin look, each under its rank and CAS."""

from contextlib import suppress

import streamlit as st

from cas_core.analysis.attention.gallery import pixels_of
from cas_core.analysis.attention.map_findings import shared_attention
from cas_core.analysis.attention.twin_maps import twin_columns, varied_pictures
from cas_core.errors import CasError
from cas_core.figures.map_grid import OPACITY, STYLE, grid_html, legend_html
from cas_core.figures.map_layout import sheet_blocks
from cas_core.jobs.maps import map_sheet
from cas_core.report.markup import Markup, counted, listed, message
from pages.parts.shell.access import read_only
from pages.parts.shell.links import link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import heading, note

_PICTURES = 6


def twin_maps(chosen: Selection) -> None:
    """Call it last. Without weights or images it shows nothing, and starts no worker."""
    columns = twin_columns(chosen.fold, chosen.learner, chosen.setting)
    domain, pixels = chosen.fold.target or chosen.fold.sources[-1], None
    if columns:
        with suppress(CasError):
            pictures = varied_pictures(chosen.study, columns[0].learner, domain, _PICTURES)
            pixels = pixels_of(pictures, columns[0].learner) if pictures else None
    if pixels is None:
        return
    heading("Where CIRL and ERM look")
    try:
        with st.spinner("Drawing their maps. The first answer takes longest."):
            sheet = map_sheet(chosen.study, columns, pictures, None)
    except CasError as error:  # it may name a path
        note("The maps cannot be drawn. {}", "" if read_only() else message(error))
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        note(
            "On {} from {}, {} share <b>{:.0%}</b> of their [[overlap|attention]]. "
            f"[[{columns[0].method}|Evidence]] for the predicted class {{}}",
            counted(len(pictures), "image"),
            domain,
            listed(column.title for column in columns),
            shared_attention(sheet, 0, 1),
            Markup(legend_html(signed=False)),
        )
        beside = ",".join(column.learner.id for column in columns)
        link(chosen, "Attention", "See more maps", beside=beside)
    st.html(f"<style>{STYLE}</style>")
    st.html(grid_html(sheet_blocks(sheet), OPACITY))
