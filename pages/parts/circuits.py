"""The Circuits page's second view: two circuits in one graph, and what each of their units does.

The URL holds the chosen, pinned and knocked-out units. Knock-outs and sufficiency run the network
in the warm worker.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import networkx as nx
import streamlit as st

from cas_core.circuits import knockouts, units
from cas_core.circuits.cards import UNIT_CARD_STYLE, crop_sheet
from cas_core.circuits.comparison import (
    Side,
    compare,
    comparison_finding,
    lost_by_chance,
    lost_share,
)
from cas_core.circuits.crops import unit_crops
from cas_core.circuits.drawing import DEFAULT_EDGES, Emphasis, scene, to_graphml, to_html, to_json
from cas_core.display.text import counted, joined, listed, markdown_text, markup
from cas_core.errors import CasError
from cas_core.settings.names import Units
from cas_core.settings.tasks import IMAGES_A_CLASS, KnockOut, KnockOutAnswers
from cas_core.study.effects import Layer, parse_unit
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader
from cas_core.workers import address_of, ask
from pages.parts.charts import chart
from pages.parts.circuit_graph import circuit_graph
from pages.parts.examples import numbers_only
from pages.parts.frame import section
from pages.parts.links import bound, change, choice, in_url, link, read_only
from pages.parts.pictures import images_or_link, reading_images
from pages.parts.selection import Selection
from pages.parts.widgets import (
    file_button,
    finding,
    heading,
    note,
    notice,
    number,
    percent,
    say,
    table,
    warning,
)

EDGE_COUNTS = (20, DEFAULT_EDGES, 150, 400, 2000)
_LONGEST_NAME = 60  # letters, which still fit beside a unit in the graph
_FATES = {
    "lost": "<b>Lost:</b> in the circuit of {0}, but not of {1}.",
    "gained": "<b>Gained:</b> in the circuit of {1}, but not of {0}.",
    "flipped": "<b>Flipped:</b> its effect has one sign in {0} and the other in {1}.",
    "shared": "<b>Shared:</b> in both circuits, with the same sign.",
    None: "In neither circuit at this [[K]].",
}


@dataclass(frozen=True, eq=False)
class CircuitState:
    """The selection, with its two circuits and the units that the user has singled out."""

    chosen: Selection
    sides: tuple[Side, Side]
    graph: nx.DiGraph
    layers: tuple[Layer, ...]
    unit: str | None
    pins: list[str]
    off: list[str]
    isolating: bool
    edges: int

    @cached_property
    def names(self) -> Mapping[str, str]:
        """The user's names of the model's units."""
        return units.own_names(self.chosen.study, self.chosen.learner)

    @property
    def titles(self) -> tuple[str, str]:
        """The words that tell the two circuits apart."""
        return self.graph.graph["first"], self.graph.graph["second"]

    @property
    def domains(self) -> list[str]:
        """The domains of the two circuits."""
        return list(dict.fromkeys(side.domain for side in self.sides))

    @property
    def isolated(self) -> tuple[str, ...]:
        """The units that every drawn path must pass through, if paths are isolated."""
        return tuple(filter(None, [*self.pins, self.unit])) if self.isolating else ()

    @property
    def emphasis(self) -> Emphasis:
        """What the graph must single out."""
        return Emphasis(self.names, self.unit, self.pins, self.isolated, self.edges, self.off)

    def label(self, unit: str) -> str:
        """Return a unit's id, after its name if it has one."""
        return f"{self.names[unit]} ({unit})" if unit in self.names else unit

    def select(self, unit: str | None) -> None:
        """Choose a unit, or none."""
        change(self.chosen, unit=unit)

    def set_units(self, name: str, ids: Iterable[str]) -> None:
        """Set the units of `pins` or `off`."""
        change(self.chosen, **{name: ",".join(dict.fromkeys(ids)) or None})

    def toggle(self, name: str, unit: str) -> None:
        """Put a unit into `pins` or `off`, or take it out."""
        ids = getattr(self, name)
        self.set_units(
            name, [each for each in ids if each != unit] if unit in ids else [*ids, unit]
        )


def read_state(chosen: Selection) -> CircuitState:
    """Return the state in the URL."""
    asked = st.query_params
    (first, second), label = chosen.pair, chosen.classes[chosen.cls]
    other = label if chosen.other is None else chosen.classes[chosen.other]
    within = other != label and asked.get("within") == "True"
    sides = Side(first, label), Side(first if within else second, other)
    graph = compare(chosen.learner, *sides, chosen.setting)
    layers = units.node_effects(chosen.learner, first, chosen.setting).layers

    unit, pins, off = (_units_in_url(name, layers) for name in ("unit", "pins", "off"))
    return CircuitState(
        chosen=chosen,
        sides=sides,
        graph=graph,
        layers=layers,
        unit=next(iter(unit), None),
        pins=pins,
        off=off,
        isolating=asked.get("isolate") == "True",
        edges=next((n for n in EDGE_COUNTS if str(n) == asked.get("edges")), DEFAULT_EDGES),
    )


def _units_in_url(name: str, layers: tuple[Layer, ...]) -> list[str]:
    """Return a parameter's units. Those that this model lacks are named once, and dropped."""
    asked = list(filter(None, dict.fromkeys(st.query_params.get(name, "").split(","))))
    known = []
    for unit in asked:
        with suppress(CasError):
            parse_unit(layers, unit)
            known.append(unit)
    if known != asked:
        warning("This model has no unit {}.", listed(x for x in asked if x not in known))
        st.query_params[name] = ",".join(known)
    return known


def circuits_view(chosen: Selection) -> None:
    """Draw the two circuits, with the chosen unit, the knock-outs and the paths."""
    state = read_state(chosen)
    with st.container(gap="xsmall"):
        _headline(state)
    if not state.graph:
        return
    outcome = st.container()
    picture, panel = st.columns([5, 3], gap="medium")
    with picture:
        circuit_graph(scene(state.graph, state.emphasis), 520, state.select)
        toolbar(state)
    with panel, section():
        unit_panel(state)
    if state.pins:
        pins(state)
    knocked_out = st.container()  # filled last, since it runs the network
    if state.unit:
        with section():
            unit_details(state, state.unit)
    heading("The circuits as a whole")
    views = {"Strongest paths": paths, "Sufficiency": sufficiency}
    with section():
        views[choice(chosen, "view", "View", list(views))](state)
    if state.off:
        with knocked_out, section():
            heading("Without these units")
            unit_list(state, "off", "Knocked-out units")
            knock_out(state, outcome)


def _headline(state: CircuitState) -> None:
    chosen, (first, second) = state.chosen, state.sides
    finding("{}", comparison_finding(state.graph))
    remarks = [markup("A [[circuit]] keeps the [[K]] strongest [[unit|units]] per [[site|layer]].")]
    share = lost_share(state.graph)
    if share:
        remarks.append(markup("The lost ones carry {:.0%} of the [[effect]].", share))
        by_chance = lost_by_chance(chosen.learner, first, chosen.setting)
        if by_chance is not None:
            chance = "By [[noise|chance]], {} differ between two halves of the images in {}."
            remarks.append(markup(chance, by_chance, first.domain))
    note("{}", joined(remarks))
    if first.label != second.label:
        within = in_url(chosen, "within", first.domain == second.domain)
        st.toggle("Both classes in the first domain", **within)


def toolbar(state: CircuitState) -> None:
    """Draw the choices and the downloads under the graph."""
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
        file_button("GraphML", lambda: to_graphml(graph, names), "circuit.graphml", "text/xml")
        file_button("JSON", lambda: to_json(graph, names), "circuit.json", "application/json")
        page = partial(to_html, scene(graph, state.emphasis), comparison_finding(graph))
        file_button("HTML", page, "circuit.html", "text/html")


def unit_list(state: CircuitState, name: str, label: str) -> None:
    """Draw the units of `pins` or `off` as a list that can be edited."""
    ids = getattr(state, name)
    st.multiselect(
        label,
        list(dict.fromkeys([*ids, *state.graph])),
        format_func=state.label,
        label_visibility="collapsed",
        **bound(name, ids, lambda new: state.set_units(name, new)),
    )


def pins(state: CircuitState) -> None:
    """Draw the pinned units, and offer to knock them out."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("**Pinned**", width="content")
        unit_list(state, "pins", "Pinned units")
        st.button("Knock these out", on_click=state.set_units, args=("off", state.pins))


def paths(state: CircuitState) -> None:
    """List each circuit's strongest paths."""
    rows = units.path_table(state.graph, state.isolated)
    through = " through the isolated units" if state.isolated else ""
    if rows.empty:
        note("There is no path{}: no edge is stronger than [[ε]].", through)
        return
    note("Each circuit's strongest paths{}. Click one to pin its units.", through)
    steps = rows["units"].map(lambda path: " → ".join(state.names.get(u, u) for u in path))
    columns = {
        "circuit": "Circuit",
        "path": st.column_config.TextColumn("Path", width="large"),
        "strength": number("Strength", "path strength"),
        "shared": st.column_config.CheckboxColumn("In both"),
    }
    rows = rows.assign(path=steps, units=rows["units"].map(" ".join))
    table(rows, "paths", columns, lambda row: state.set_units("pins", row["units"].split()))


def name_box(chosen: Selection, unit: str, domain: str | None = None) -> None:
    """Let the user name a unit. A concept needs the `domain` that it was learned for."""

    def save(name: str) -> None:
        try:
            units.name_unit(chosen.study, chosen.learner, unit, name, domain)
        except (OSError, CasError) as error:
            st.toast(markdown_text(f"The name was not saved: {error}"))

    st.text_input(
        "Name",
        max_chars=_LONGEST_NAME,
        placeholder="Give it a name",
        label_visibility="collapsed",
        disabled=read_only(),
        **bound("name", units.own_names(chosen.study, chosen.learner, domain).get(unit, ""), save),
    )


def unit_panel(state: CircuitState) -> None:
    """List every unit beside the graph or, once one is chosen, describe that one."""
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
    lost = rows["unit"][rows["status"] == "lost"].tolist()
    if lost:
        st.button("Knock out every lost unit", on_click=state.set_units, args=("off", lost))


def unit_details(state: CircuitState, unit: str) -> None:
    """Show the chosen unit's crops and edges under the graph."""
    chosen = state.chosen
    heading("Where {} fires most", state.names.get(unit, unit))
    with images_or_link(chosen, "Circuits"), reading_images(), st.spinner("Finding its peaks."):
        firing, sign = units.firing(chosen.learner, unit, chosen.cls)
        cut = partial(unit_crops, chosen.study, chosen.learner, unit, sign)
        st.html(f"<style>{UNIT_CARD_STYLE}</style>")
        st.html(crop_sheet(chosen.learner, chosen.cls, firing, sign, cut))
        end = " It fires at both ends, and these are from the low one." if sign < 0 else ""
        note("Each number is its mean activation on the whole image.{}", end)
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
        name_box(chosen, unit)
        st.button(
            "Unpin" if unit in state.pins else "Pin", on_click=state.toggle, args=("pins", unit)
        )
        st.button(
            "Restore" if unit in state.off else "Knock out",
            type="primary",
            on_click=state.toggle,
            args=("off", unit),
        )
    effects = units.effects_by_class(chosen.learner, unit, chosen.setting)
    note("{} Its [[effect]] by class and domain:", units.effect_sentence(chosen.learner, effects))
    labels = [side.label for side in state.sides]
    chart(knockouts.effect_map(effects.reindex(chosen.domains), labels), "unit-effects")
    link(chosen, "Attention", "See where it looks", unit=unit, **chosen.shown)


def _values(state: CircuitState, symbol: str, term: str | None = None) -> dict[str, Any]:
    return {
        side: number(f"{symbol} {title}", term, "%.3g")
        for side, title in zip(("first", "second"), state.titles, strict=True)
    }


def knock_out(state: CircuitState, headline: st.delta_generator.DeltaGenerator) -> None:
    """Show each class without the units. The sentence goes into `headline`, which is in view."""
    chosen = state.chosen
    if not chosen.study.can_grow:
        with headline:
            numbers_only(chosen, "Circuits")
        return
    off = [parse_unit(state.layers, unit) for unit in state.off]
    with headline:
        rows = knockouts.knock_out(
            chosen.learner,
            state.domains,
            off,
            partial(_switch_off, chosen.study, chosen.learner, chosen.setting.units),
        )
        outcome = knockouts.knock_out_sentences(rows, [side.label for side in state.sides])
        names = listed(map(state.label, state.off), 2)
        notice("Knocked out: {}. {}", names, outcome)
    figure, numbers = st.columns([5, 4], gap="medium")
    with figure:
        chart(knockouts.knock_out_arrows(rows), "knock-out")
        note(
            "[[recall|Recall]] on {}, up to {} a class. A [[source]]'s are validation images.",
            counted(rows["images"].sum(), "image"),
            IMAGES_A_CLASS,
        )
    with numbers:
        columns = {"domain": "Domain", "class": "Class"}
        columns |= {"before": percent("Before"), "after": percent("After")}
        columns["logit_change"] = number("Own logit", form="%+.3f")
        table(rows, "knock-out", columns, visible_rows=8)


def sufficiency(state: CircuitState) -> None:
    """Show how well each circuit does by itself."""
    chosen = state.chosen
    if not chosen.study.can_grow:
        numbers_only(chosen, "Circuits")
        return
    rows = knockouts.sufficiency(
        chosen.learner,
        dict.fromkeys(state.sides),
        chosen.setting,
        partial(_switch_off, chosen.study, chosen.learner, chosen.setting.units),
    )
    for (domain, label), cases in rows.groupby(["domain", "class"], sort=False):
        full, alone, empty = cases["recall"]
        images = cases["images"].iloc[0]
        if not images:
            say("{} has no labelled image of <b>{}</b>.", domain, label)
            continue
        say(
            "With only its circuit on, <b>{}</b> in {} is recognised in <b>{:.0%}</b> of {}, "
            "against {:.0%} with all units and {:.0%} with none.",
            label,
            domain,
            alone,
            counted(images, "image"),
            full,
            empty,
        )
    chart(knockouts.sufficiency_bars(rows), "sufficiency")
    note(
        "A circuit is [[sufficiency|sufficient]] if it does as well as all units, and matters only "
        "if it does better than none. Adapters add to a frozen backbone, which still classifies "
        "without them."
    )


@cached()
def _switch_off(
    study: StudyReader, learner: Learner, kind: Units, domain: str, cases: knockouts.Cases
) -> KnockOutAnswers:
    # Say that the images have moved before a worker takes seconds to start.
    with reading_images():
        study.image_root(study.catalog_of(learner, domain))
    with st.spinner("Running the network. The first answer takes longest.", show_time=True):
        return ask(KnockOut(address_of(study, learner), domain, cases, kind))
