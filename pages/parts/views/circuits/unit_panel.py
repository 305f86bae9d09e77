"""The units of the Circuits page: their list, and all that is known of the chosen one."""

from typing import Any

import streamlit as st

from cas_core.analysis.circuits import units
from cas_core.errors import CasError
from cas_core.figures.text import markdown_text
from cas_core.figures.units import MOST_CLASSES, effect_map
from pages.parts.shell.access import read_only
from pages.parts.shell.links import bound, link
from pages.parts.shell.selection import Selection
from pages.parts.views.circuits.state import CircuitState
from pages.parts.widgets.charts import chart
from pages.parts.widgets.pictures import images_or_link, picture_row
from pages.parts.widgets.tables import number, table
from pages.parts.widgets.text import heading, note

_IMAGES = 8
_LONGEST_NAME = 60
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
    """Under the graph: the chosen unit's images and edges."""
    chosen = state.chosen
    pictures, edges = st.columns([3, 2], gap="medium")
    with pictures:
        heading("The images that excite {} most", state.names.get(unit, unit))
        with images_or_link(chosen, "Circuits"):
            for domain in chosen.domains:
                _exciting(chosen, unit, domain)
    with edges:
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
    with st.container(horizontal=True, gap="xsmall", wrap=False):
        st.text_input(
            "Name",
            max_chars=_LONGEST_NAME,
            placeholder="Give it a name",
            label_visibility="collapsed",
            disabled=read_only(),
            **bound("name", state.names.get(unit, ""), lambda name: _rename(state, unit, name)),
        )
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
    which = ", for the classes that it moves most" if len(chosen.classes) > MOST_CLASSES else ""
    note("Its [[effect]] by class and domain{}", which)
    labels = [side.label for side in state.sides]
    chart(effect_map(effects.reindex(chosen.domains), labels), "unit-effects")
    link(chosen, "Attention", "See where it looks", unit=unit, **chosen.shown)


def _exciting(chosen: Selection, unit: str, domain: str) -> None:
    images = units.exciting_images(chosen.learner, unit, domain, _IMAGES)
    captions = [f"{row.activation:.2g} · {row.label}" for row in images.itertuples()]
    row = picture_row(chosen, domain, images["id"].tolist(), captions)
    with st.container(gap="xxsmall"):
        held_out = "" if domain in chosen.fold.sources else " ([[held-out|held out]])"
        note("<b>{}</b>" + held_out + ": silent on every measured image." * images.empty, domain)
        st.html(row)


def _rename(state: CircuitState, unit: str, name: str) -> None:
    try:
        units.name_unit(state.chosen.study.folder, state.chosen.learner.id, unit, name)
    except (OSError, CasError) as error:
        st.toast(markdown_text(f"The name was not saved: {error}"))


def _values(state: CircuitState, symbol: str, term: str | None = None) -> dict[str, Any]:
    return {
        side: number(f"{symbol} {title}", term, "%.3g")
        for side, title in zip(("first", "second"), state.titles, strict=True)
    }
