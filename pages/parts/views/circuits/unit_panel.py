"""The units of the Circuits page: their list, and all that is known of the chosen one."""

from typing import Any

import streamlit as st

from cas_core.analysis.circuits import units
from cas_core.analysis.circuits.firing import pole
from pages.parts.shell.links import bound, link
from pages.parts.views.circuits import unit_sheet
from pages.parts.views.circuits.state import CircuitState
from pages.parts.widgets.tables import number, table
from pages.parts.widgets.text import heading, note

_FATES = {
    "lost": "<b>Lost:</b> in the circuit of {0}, but not of {1}.",
    "gained": "<b>Gained:</b> in the circuit of {1}, but not of {0}.",
    "flipped": "<b>Flipped:</b> its effect has one sign in {0} and the other in {1}.",
    "shared": "<b>Shared:</b> in both circuits, with the same sign.",
    None: "In neither circuit at this [[K]].",
}


def unit_panel(state: CircuitState) -> None:
    """Beside the graph: every unit or, once one is chosen, that unit."""
    rows = units.unit_table(state.graph, state.names)
    options = list(dict.fromkeys(filter(None, [*rows["unit"], state.unit])))
    st.selectbox(
        "Unit",
        options,
        index=None,
        format_func=state.label,
        placeholder="Click a unit, or search for one",
        label_visibility="collapsed",
        **bound("unit", state.unit, state.select),
    )
    if state.unit:
        _chosen_unit(state, state.unit)
    else:
        table(
            rows.assign(label=rows["name"].where(rows["name"] != "", rows["unit"])),
            "units",
            {"label": "Unit", "status": "Status", **_values(state, "Δ", "effect")},
            lambda row: state.select(row["unit"]),
            visible_rows=11,
        )
    if lost := rows["unit"][rows["status"] == "lost"].tolist():
        st.button("Knock out every lost unit", on_click=state.set_units, args=("off", lost))


def unit_details(state: CircuitState, unit: str) -> None:
    """Under the graph: the chosen unit's crops and edges."""
    unit_sheet.crops_view(state.chosen, unit, _sign(state, unit))
    heading("Its strongest edges")
    rows = units.edge_table(state.graph, unit)
    if rows.empty:
        note("It has none in these circuits.")
        return
    columns = {"direction": "", "unit": "Unit", "status": "Status", **_values(state, "w")}
    table(rows, "edges", columns, lambda row: state.select(row["unit"]))


def _chosen_unit(state: CircuitState, unit: str) -> None:
    chosen = state.chosen
    status = state.graph.nodes[unit]["status"] if unit in state.graph else None
    note(_FATES[status], *state.titles)
    unit_sheet.caption_note(chosen, unit, _sign(state, unit))
    with st.container(horizontal=True, gap="xsmall", wrap=False):
        unit_sheet.name_box(chosen, unit, "name")
        st.button(
            "Unpin" if unit in state.pins else "Pin", on_click=state.toggle, args=("pins", unit)
        )
        st.button(
            "Restore" if unit in state.off else "Knock out",
            type="primary",
            on_click=state.toggle,
            args=("off", unit),
        )
    effects = units.effects_by_class(chosen.learner, unit, chosen.setting.effect)
    unit_sheet.effects_view(chosen, effects, [side.label for side in state.sides], "unit-effects")
    link(chosen, "Attention", "See where it looks", unit=unit, **chosen.shown)


def _sign(state: CircuitState, unit: str) -> int:
    return pole(state.chosen.study, state.chosen.learner, unit, state.chosen.cls)


def _values(state: CircuitState, symbol: str, term: str | None = None) -> dict[str, Any]:
    return {
        side: number(f"{symbol} {title}", term, "%.3g")
        for side, title in zip(("first", "second"), state.titles, strict=True)
    }
