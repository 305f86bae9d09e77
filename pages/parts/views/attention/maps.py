"""The grid of maps and the deletion curves, and what stands in their place when they cannot be."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.analysis.attention.cirl import twins_of
from cas_core.analysis.attention.map_columns import Column, spans_pools
from cas_core.analysis.attention.map_findings import faithfulness
from cas_core.errors import CasError, Undefined
from cas_core.figures.attention import deletion_chart
from cas_core.figures.map_grid import STYLE, Block, grid_file, grid_html, legend_html
from cas_core.figures.map_layout import column_heading, sheet_blocks
from cas_core.jobs.execution.warm import warm_up
from cas_core.jobs.maps import deletion_curves, map_sheet
from cas_core.report.markup import Markup, counted, listed, markup, message
from cas_core.spec.requests.training import ExtendRequest
from pages.parts.shell.access import read_only
from pages.parts.shell.activity import offer, offer_more
from pages.parts.shell.links import change, link
from pages.parts.shell.progress import tracked
from pages.parts.views.attention.sentences import faithfulness_finding, maps_finding
from pages.parts.views.attention.state import PICTURES, MapState
from pages.parts.widgets.charts import chart
from pages.parts.widgets.pictures import ImagesMissing, ask_where
from pages.parts.widgets.tables import file_button, number, table
from pages.parts.widgets.text import finding, note, notice, say

_CHARTS_A_ROW = 4
_NONE_MATCH = {
    "All": "There is no image of <b>{}</b> in {}.",
    "Mistakes": "No model here makes a mistake on <b>{}</b> in {}.",
    "Disagreements": "These models agree on every image of <b>{}</b> in {}.",
}


class Slots(NamedTuple):
    """Places that are laid out before what goes into them is known."""

    headline: DeltaGenerator
    remarks: DeltaGenerator
    wait: DeltaGenerator

    def finding(self, template: str, *values: object) -> None:
        with self.headline:
            finding(template, *values)

    @contextmanager
    def working(self) -> Iterator[None]:
        warm_up()
        with self.wait, st.spinner("Running the network. The first answer takes longest."):
            yield


def maps_view(state: MapState, slots: Slots) -> None:
    chosen = state.chosen
    with explained_failure(state, slots):
        if not (columns := _ready_columns(state, slots)):
            return
        with slots.working():
            drawing = tracked(columns, "Drawing maps")
            sheet = map_sheet(chosen.study, drawing, state.pictures, state.explained)
        slots.finding("{}", maps_finding(state, sheet))
        blocks = sheet_blocks(sheet)
        with st.container(gap="xxsmall"):
            with st.container(horizontal=True, vertical_alignment="center", key="cas-map-legend"):
                _legend(state, columns)
                _more_button(state)
                download_button(state, blocks, "attention")
            draw_grid(state, blocks)
        if spans_pools(chosen.fold, columns):
            note("These models lie in different [[pool|pools]], so their CAS do not compare.")
        if not twins_of(chosen.fold, chosen.learner).cirl:
            note("No [[CIRL]] model has been trained here. The CIRL view offers to train one.")
        if not state.uploads:
            _circuits_link(state)


def faithfulness_view(state: MapState, slots: Slots) -> None:
    with explained_failure(state, slots):
        if not (columns := _ready_columns(state, slots)):
            return
        with slots.working():
            curves = [
                deletion_curves(state.chosen.study, column, state.pictures, state.explained)
                for column in tracked(columns, "Deleting what the maps mark")
            ]
        rows = faithfulness(columns, curves)
        slots.finding("{}", faithfulness_finding(rows, len(state.pictures)))
        for place, (column, each) in enumerate(zip(columns, curves, strict=True)):
            if not place % _CHARTS_A_ROW:
                cells = st.columns(max(min(len(columns), _CHARTS_A_ROW), 2))
            with cells[place % _CHARTS_A_ROW], st.container(gap=None):
                say("<b>{}</b> &ensp;<small>{}</small>", *column_heading(column)[:2])
                chart(deletion_chart(each), f"deletion-{place + 1}")
        with st.container(horizontal=True, vertical_alignment="center"):
            note(
                "Pixels take the image's mean colour, the brightest on the map first. The random "
                "map is the same map, shuffled."
            )
            _more_button(state)
        numbers = {
            "maps": "Maps of",
            "area": number("Area under its curve", form="%.3f"),
            "random_area": number("Under the random map's", form="%.3f"),
            "gap": number("Gap", "faithful", "%+.3f"),
            "margin": number("95% interval", form="± %.3f"),
        }
        table(rows, "deletion", numbers)


def draw_grid(state: MapState, blocks: Sequence[Block]) -> None:
    st.html(f"<style>{STYLE}</style>")
    st.html(grid_html(blocks, state.opacity / 100))


def download_button(state: MapState, blocks: Sequence[Block], name: str) -> None:
    for form, kind in (("png", "image/png"), ("svg", "image/svg+xml")):
        content = partial(grid_file, blocks, state.opacity / 100, form)
        file_button(form.upper(), content, f"{name}.{form}", kind)


def _more_button(state: MapState) -> None:
    if not state.uploads and max(map(len, state.matches)) > PICTURES // len(state.domains):
        st.button(
            f"Next images ({sum(map(len, state.matches)):,} in all)",
            type="tertiary",
            icon=":material/navigate_next:",
            icon_position="right",
            on_click=lambda: change(state.chosen, turn=state.turn + 1),
        )


@contextmanager
def explained_failure(state: MapState, slots: Slots) -> Iterator[None]:
    """The reason goes where the finding would have been, above the controls."""
    try:
        yield
    except ImagesMissing as missing:
        slots.finding("Maps need the images, and these are not where they were.")
        ask_where(state.chosen, missing)
        note("You can still upload an image of your own.")
    except CasError as error:
        slots.finding("These maps cannot be drawn{}.", " yet" * isinstance(error, Undefined))
        private = read_only() and not isinstance(error, Undefined)  # it may name a path
        say("{}", "The images or weights cannot be read here." if private else message(error))
        offer_more(state.chosen)


def _ready_columns(state: MapState, slots: Slots) -> list[Column]:
    """The columns that can be drawn. If there are none, or no images, the finding says so."""
    chosen = state.chosen
    ready = [column for column in state.columns if column.learner.folder.has_weights()]
    lacking = {x.learner.id: x.learner for x in state.columns if not x.learner.folder.has_weights()}
    if not ready:
        slots.finding("Maps need a model's weights, and the study holds none for these.")
    if lacking:
        with slots.remarks, st.container(horizontal=True, vertical_alignment="center"):
            names = listed(chosen.labels[key] for key in lacking)
            notice("There are no weights for {}. Scores and circuits do not need them.", names)
            if own := tuple(key for key, x in lacking.items() if x.record.origin != "added"):
                request = ExtendRequest(study=chosen.study.name, learner=own)
                offer(chosen.workspace, [request], f"Train {counted(len(own), 'model')}")
    if ready and not state.pictures:
        slots.finding(_NONE_MATCH[state.only], state.class_name, " or ".join(state.domains))
        say("Choose another class or domain{}.", ", or show all images" * (state.only != "All"))
        return []
    return ready


def _legend(state: MapState, columns: Sequence[Column]) -> None:
    signed = any(column.circuit for column in columns)
    note(
        "{} for {} {} {}Click one to enlarge it.",
        markup(f"[[{'unit map' if signed else columns[0].method}|Evidence]]"),
        "the predicted class" if state.predicted else markup("<b>{}</b>", state.class_name),
        Markup(legend_html(signed)),
        "" if state.unit else "Each map has its own scale. ",
    )


def _circuits_link(state: MapState) -> None:
    chosen, there = state.chosen, state.chosen.shown
    if state.domains[1:] and state.domains != chosen.pair:
        there |= {"first": state.domains[0], "second": state.domains[1]}
    what = "this unit in its circuit" if state.unit else "the circuit of this class"
    link(chosen, "Circuits", f"See {what}", other=None, unit=state.unit, **there)
