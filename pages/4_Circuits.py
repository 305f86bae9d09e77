"""Two circuits in one layout: what is shared, lost, gained and flipped, and what each unit does."""

import streamlit as st

from cas_core.circuits import comparison
from cas_core.circuits.drawing import scene, to_graphml, to_html, to_json
from cas_core.circuits.units import path_table
from cas_core.display.text import Markup, markup
from pages.parts import circuits as interventions
from pages.parts import circuits as why
from pages.parts.circuit_graph import circuit_graph
from pages.parts.circuits import EDGE_COUNTS, CircuitState, read_state, unit_details, unit_panel
from pages.parts.controls import ONE_CLASS, SLIDERS, other_class_box, units_box
from pages.parts.frame import page, section
from pages.parts.links import bound, choice, in_url
from pages.parts.widgets import finding, heading, note, number, table


def opening(state: CircuitState, explained: bool) -> None:
    chosen, graph, (first, second) = state.chosen, state.graph, state.sides
    write = heading if explained else finding
    write("{}", comparison.comparison_finding(graph))
    remarks = [markup("A [[circuit]] keeps the [[K]] strongest [[unit|units]] per [[site|layer]].")]
    if share := comparison.lost_share(graph):
        remarks.append(markup("The lost ones carry {:.0%} of the [[effect]].", share))
        if (
            by_chance := comparison.lost_by_chance(chosen.learner, first, chosen.setting)
        ) is not None:
            chance = "By [[noise|chance]], {} differ between two halves of the images in {}."
            remarks.append(markup(chance, by_chance, first.domain))
    note("{}", Markup(" ".join(remarks)))
    if first.label != second.label:
        within = in_url(chosen, "within", first.domain == second.domain)
        st.toggle("Both classes in the first domain", **within)


def as_html(state: CircuitState) -> str:
    return to_html(scene(state.graph, state.emphasis), comparison.comparison_finding(state.graph))


def toolbar(state: CircuitState) -> None:
    chosen, graph, names = state.chosen, state.graph, state.names
    with st.container(key="cas-expert", horizontal=True, vertical_alignment="center", gap="small"):
        st.selectbox(
            "Edges drawn",
            EDGE_COUNTS,
            format_func="Draw {:,} edges".format,
            label_visibility="collapsed",
            width=165,
            **in_url(chosen, "edges", state.edges),
        )
        st.toggle(
            "Isolate paths",
            help="Draw only the paths through the chosen unit and the pinned ones.",
            disabled=not (state.unit or state.pins),
            **in_url(chosen, "isolate", state.isolating),
        )
        st.space("stretch")
        for label, suffix, content in (
            ("GraphML", "graphml", lambda: to_graphml(graph, names)),
            ("JSON", "json", lambda: to_json(graph, names)),
            ("HTML", "html", lambda: as_html(state)),
        ):
            st.download_button(
                label,
                content,
                f"circuit.{suffix}",
                on_click="ignore",
                type="tertiary",
                icon=":material/download:",
            )


def unit_list(state: CircuitState, name: str, label: str) -> None:
    units = getattr(state, name)
    st.multiselect(
        label,
        list(dict.fromkeys([*units, *state.graph])),
        format_func=state.label,
        label_visibility="collapsed",
        **bound(name, units, lambda new: state.set_units(name, new)),
    )


def pins(state: CircuitState) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("**Pinned**", width="content")
        unit_list(state, "pins", "Pinned units")
        st.button("Knock these out", on_click=state.set_units, args=("off", state.pins))


def paths(state: CircuitState) -> None:
    rows = path_table(state.graph, state.isolated)
    if rows.empty:
        note("There is no path: no edge{} is stronger than [[ε]].", " here" * bool(state.isolated))
        return
    note(
        "Each circuit's strongest paths{}. Click one to pin its units.",
        " through the isolated units" * bool(state.isolated),
    )
    steps = rows["units"].map(lambda units: " → ".join(state.names.get(u, u) for u in units))
    columns = {
        "circuit": "Circuit",
        "path": st.column_config.TextColumn("Path", width="large"),
        "strength": number("Strength", "path strength"),
        "shared": st.column_config.CheckboxColumn("In both"),
    }
    rows = rows.assign(path=steps, units=rows["units"].map(" ".join))
    table(rows, "paths", columns, lambda row: state.set_units("pins", row["units"].split()))


VIEWS = {"Strongest paths": paths, "Sufficiency": interventions.sufficiency}

with page("Circuits", (units_box, *ONE_CLASS, other_class_box, *SLIDERS)) as chosen:
    explained = why.head(chosen)
    state = read_state(chosen)
    with st.container(gap="xsmall"):
        opening(state, explained)
    if state.graph:
        outcome = st.container()
        picture, panel = st.columns([5, 3], gap="medium")
        with picture:
            circuit_graph(scene(state.graph, state.emphasis), 590, state.select)
            toolbar(state)
        with panel, section():
            unit_panel(state)
        pinned, knocked_out, details = st.container(), st.container(), st.container()
        if state.pins:
            with pinned:
                pins(state)
        if state.unit:
            with details, section():
                unit_details(state, state.unit)
        heading("The circuits as a whole")
        with section():
            VIEWS[choice(chosen, "view", "View", list(VIEWS))](state)
        if state.off:
            with knocked_out, section():
                heading("Without these units")
                unit_list(state, "off", "Knocked-out units")
                interventions.knock_out(state, outcome)
