"""The parts of the Drift page: S beside R, the chosen cell, and a table of the classes.

S needs a model's circuits and R its features. A study may lack either, so each stands alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import streamlit as st

from cas_core.circuits.drift import (
    MOST_LEGIBLE,
    ORDERS,
    cell_verdict,
    drift_finding,
    drift_summary,
    matching,
    notable,
    similarity_figure,
)
from cas_core.circuits.naming import concept_names
from cas_core.circuits.response import (
    Response,
    cell_sentence,
    harm_finding,
    harm_summary,
    response_figure,
    response_of,
)
from cas_core.circuits.units import own_names
from cas_core.display.glossary import TERMS
from cas_core.display.heatmaps import Axis, place
from cas_core.display.text import counted, message
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report
from cas_core.metrics import Matrix
from cas_core.settings.measurements import Setting
from pages.parts.activity import offer_backbone, offer_more
from pages.parts.charts import cell_of, chart, choose_cell
from pages.parts.examples import numbers_only
from pages.parts.links import bound, change, choice, link
from pages.parts.previews import Previews
from pages.parts.selection import Selection
from pages.parts.widgets import finding, heading, note, notice, number, percent, say, table

_NEIGHBOURS = 6  # the classes that a search shows, counting those most like its matches
_HEIGHT, _WIDE_HEIGHT = 410, 620


@dataclass(frozen=True, eq=False)
class DriftState:
    """The selection with its R, and the reason for a matrix that cannot be had."""

    chosen: Selection
    response: Response | None
    why_no_response: str | None
    why_no_similarity: str | None
    previews: Previews

    @property
    def has_one_pair(self) -> bool:
        """Whether R is from some domains to one other, so that recall can be said to fall."""
        return self.response is not None and len(self.response.heads) == 1


def read_state(chosen: Selection) -> DriftState:
    """Compute S and R. Raise `Undefined` if neither can be had."""
    response, why_no_response, why_no_similarity = None, None, None
    try:
        response = response_of(chosen.study, chosen.drift, _chosen_k(chosen))
    except Undefined as missing:
        why_no_response = str(missing)
    try:
        _ = chosen.drift.matrix
    except Undefined as missing:
        if why_no_response:
            raise Undefined(" ".join(dict.fromkeys([str(missing), why_no_response]))) from None
        why_no_similarity = str(missing)
    return DriftState(chosen, response, why_no_response, why_no_similarity, Previews(chosen))


def _chosen_k(chosen: Selection) -> int | None:
    """Return the slider's K once it has been moved, or None for the smallest faithful one."""
    is_moved = chosen.setting.k != chosen.study.default_setting.k
    return chosen.setting.k if is_moved or "moved" in st.query_params else None


def headline(state: DriftState) -> None:
    """Name the class whose drift does most harm or, with no R, the one that drifts most."""
    drift, response = state.chosen.drift, state.response
    if response and state.has_one_pair:
        report = class_report(state.chosen.study, drift.learner, drift.ends[1])
        failing = (report.classes["verdict"] == "fails").to_numpy()
        finding("{}", harm_finding(response, drift, failing))
        is_sure = not (state.why_no_similarity or drift.follows_own_answers)
        drifting = drift.found.drifting if is_sure else np.zeros(len(response.matrix), bool)
        note("{}", harm_summary(response, drift, failing, drifting))
    elif state.why_no_similarity:
        finding("This is how each class sets off each [[circuit]] in another [[source]].")
    else:
        finding("{}", drift_finding(drift))


def shown_classes(state: DriftState) -> list[int]:
    """Return the classes of both heatmaps. Of many, draw the controls that choose among them."""
    chosen, count = state.chosen, len(state.chosen.classes)
    search, everything = st.query_params.get("find", ""), st.query_params.get("all") == "1"
    if state.why_no_similarity:  # the controls go by S
        return sorted(list(dict.fromkeys([*cell_of(chosen), *_by_harm(state)]))[:MOST_LEGIBLE])
    if count <= MOST_LEGIBLE and not (search or "order" in st.query_params):
        return list(range(count))
    with st.container(horizontal=True, vertical_alignment="center"):
        order = choice(chosen, "order", "Order the classes by", list(ORDERS))
        st.text_input(
            "Find a class",
            placeholder="Find a class",
            icon=":material/search:",
            label_visibility="collapsed",
            **bound("find", search, lambda text: change(chosen, find=text or None)),
        )
        show_all = bound("all", everything, lambda on: change(chosen, all=1 if on else None))
        st.toggle(f"All {count} classes", help="Drag to zoom.", **show_all)
    wanted = matching(chosen.drift, search, _NEIGHBOURS) if search else set()
    if search and not wanted:
        note("No class's name holds “{}”.", search)
    always = [*cell_of(chosen), *_by_harm(state)[: MOST_LEGIBLE // 3]]
    wanted = wanted or notable(chosen.drift, count if everything else MOST_LEGIBLE, always)
    return [index for index in ORDERS[order](chosen.drift) if index in wanted]


def _by_harm(state: DriftState) -> list[int]:
    """Return the classes by their rising lead in R, or none without R."""
    return np.argsort(state.response.lead, kind="stable").tolist() if state.response else []


def is_wide(shown: Sequence[int]) -> bool:
    """Return whether each heatmap needs the page's whole width."""
    return len(shown) > MOST_LEGIBLE


def similarity_heatmap(state: DriftState, shown: Sequence[int]) -> None:
    """Draw S, with what stands clear of the noise."""
    chosen, drift = state.chosen, state.chosen.drift
    heading("Did the wiring change? [[similarity|Similarity]] S")
    if state.why_no_similarity:
        notice("{}", message(state.why_no_similarity))
        offer_more(chosen)
        offer_backbone(chosen, "Drift")
        return
    figure, rows, columns = similarity_figure(drift, shown)
    framed = place(rows, columns, cell_of(chosen))
    height = _WIDE_HEIGHT if is_wide(shown) else _HEIGHT
    cells_at = partial(drift.cells, shown)
    follows = [] if is_wide(shown) else state.previews.add(("S", shown), cells_at, "k", "epsilon")
    chart(figure, "similarity", partial(choose_cell, chosen, rows), height, framed, follows)
    if drift.why_no_floor:
        notice("{} Nothing is marked.", message(drift.why_no_floor))
        offer_more(chosen)
    elif not drift.is_empty:
        note("{}", drift_summary(drift))
    if drift.follows_own_answers:
        note("A class's images here are those that the model takes for it, which can hide drift.")
    elif drift.unlabelled:
        note("Without labels, each class's images are drawn by the [[estimated|estimate]].")


def response_heatmap(state: DriftState, shown: Sequence[int]) -> None:
    """Draw R, and say which units it sums."""
    chosen, response = state.chosen, state.response
    heading("Does it matter? [[response|Response]] R")
    if response is None:
        if chosen.study.can_grow:
            notice("{}", message(state.why_no_response or ""))
        else:
            numbers_only(chosen, "Drift")
        return
    classes, head = Axis(chosen.classes, shown=shown), response.heads[0]

    def cells_at(setting: Setting) -> Matrix:
        return replace(response, k=min(setting.k, len(head.ids))).matrix[np.ix_(shown, shown)]

    chart(
        response_figure(response, chosen.drift, shown),
        "response",
        partial(choose_cell, chosen, classes),
        _WIDE_HEIGHT if is_wide(shown) else _HEIGHT,
        place(classes, classes, cell_of(chosen)),
        [] if is_wide(shown) else state.previews.add(("R", shown), cells_at, "k"),
    )
    size = counted(response.k, head.noun)
    if _chosen_k(chosen):
        note("A circuit has {} of {}, as [[K]] says.", size, len(head.ids))
    else:
        note("A circuit has {} of {}: the smallest [[faithful]] size.", size, len(head.ids))
    if head.estimated:
        note("Without labels, each image counts for a class by its [[estimated|estimate]].")


def chosen_cell(state: DriftState) -> None:
    """Show the units behind the chosen cell, and the ways on from it."""
    chosen, (row, column) = state.chosen, cell_of(state.chosen)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        if state.has_one_pair:
            link(chosen, "Circuits", "See why it falls", cls=chosen.classes[column], units=None)
        if not state.why_no_similarity:
            label = "See the units it loses" if row == column else "See the units they share"
            link(chosen, "Circuits", label, show="Two circuits", **chosen.shown)
        link(chosen, "Attention", "See where the model looks", **chosen.shown)
    heading("The chosen cell")
    if not state.why_no_similarity:
        say("{}", cell_verdict(chosen.drift, row, column))
    if state.response:
        say("{}", cell_sentence(state.response, chosen.drift, row, column))
        units = state.response.units(row, column)
        columns = {
            "unit": "Unit",
            "name": "Name",
            "part": number("Part of this cell", "response", "%.3f"),
            "source_part": number("Part on its own source images", form="%.3f"),
        }
        units = units.assign(name=units["unit"].map(_names(state)))
        if units["name"].isna().all():
            del columns["name"]
        table(units, "cell", columns, visible_rows=5)


def _names(state: DriftState) -> dict[str, str]:
    """Return the names of R's units: the user's, and those of concepts."""
    study, learner, domain = state.chosen.study, state.chosen.learner, state.chosen.drift.ends[1]
    names = own_names(study, learner, domain)
    if state.response and state.response.heads[0].kind == "concepts":
        return concept_names(study, learner, domain) | names
    return names


def class_table(state: DriftState) -> None:
    """List each class's drift in S and its lead in R. A click chooses it."""
    chosen, response = state.chosen, state.response
    rows = pd.DataFrame({"class": chosen.classes})
    if not state.why_no_similarity:
        rows = chosen.drift.table.drop(columns="recall")
    if response:
        rows = rows.assign(lead=pd.Series(response.lead)).sort_values("lead", kind="stable")
    if response and state.has_one_pair:
        (head,) = response.heads
        rows["source_recall"] = pd.Series(head.source.recall)
        rows["recall"] = pd.Series(head.new.recall)
    first, second = chosen.drift.ends
    columns = {
        "class": "Class",
        "source_recall": percent(f"Recall in {first}", "recall"),
        "recall": percent(f"Recall in {second}", "recall"),
        "lead": number("Lead in R", "lead"),
        "drift": number("Drift in S", "drift"),
        "noise": number("Noise", "noise"),
        "verdict": st.column_config.TextColumn("Verdict", help=TERMS["drift"]),
        "distinct": st.column_config.CheckboxColumn("Distinct", help=TERMS["distinct"]),
        "images": number("Images in S", "images", "%d"),
    }
    heading("Each class")
    shown = {name: column for name, column in columns.items() if name in rows}
    table(rows, "classes", shown, lambda row: change(chosen, cls=row["class"], other=None))
