"""What the Circuits page adds to the selection: the chosen, pinned and knocked-out units."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import networkx as nx
import streamlit as st

from cas_core.analysis.circuits.comparison import Side, compare
from cas_core.analysis.circuits.key_units import KeyUnits, key_units
from cas_core.analysis.circuits.units import node_effects
from cas_core.circuits.layers import Layer, parse_unit
from cas_core.errors import CasError
from cas_core.figures.circuit_scene import DEFAULT_EDGES, Emphasis
from cas_core.report.markup import listed
from pages.parts.shell.links import change, hold
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import warning

EDGE_COUNTS = (20, DEFAULT_EDGES, 150, 400, 2000)


@dataclass(frozen=True, eq=False)
class CircuitState:
    chosen: Selection
    sides: tuple[Side, Side]
    graph: nx.DiGraph
    layers: tuple[Layer, ...]
    unit: str | None
    pins: list[str]
    off: list[str]
    isolating: bool
    edges: int

    @property
    def names(self) -> Mapping[str, str]:
        return self.chosen.study.unit_names.get(self.chosen.learner.id, {})

    @property
    def titles(self) -> tuple[str, str]:
        return self.graph.graph["first"], self.graph.graph["second"]

    @property
    def key_units(self) -> KeyUnits:
        return key_units(self.chosen.learner, *self.sides, self.chosen.setting)

    @property
    def domains(self) -> list[str]:
        return list(dict.fromkeys(side.domain for side in self.sides))

    @property
    def isolated(self) -> tuple[str, ...]:
        return tuple(filter(None, [*self.pins, self.unit])) if self.isolating else ()

    @property
    def emphasis(self) -> Emphasis:
        return Emphasis(self.names, self.unit, self.pins, self.isolated, self.edges, self.off)

    def label(self, unit: str) -> str:
        return f"{self.names[unit]} ({unit})" if unit in self.names else unit

    def select(self, unit: str | None) -> None:
        change(self.chosen, unit=unit)

    def set_units(self, name: str, units: Iterable[str]) -> None:
        change(self.chosen, **{name: ",".join(dict.fromkeys(units)) or None})

    def toggle(self, name: str, unit: str) -> None:
        """Put a unit into `pins` or `off`, or take it out."""
        units = getattr(self, name)
        self.set_units(name, [u for u in units if u != unit] if unit in units else [*units, unit])


def read_state(chosen: Selection) -> CircuitState:
    asked = st.query_params
    (first, second), label = chosen.pair, chosen.classes[chosen.cls]
    other = label if chosen.other is None else chosen.classes[chosen.other]
    within = other != label and asked.get("within") == "True"
    sides = Side(first, label), Side(first if within else second, other)
    graph = compare(chosen.learner, *sides, chosen.setting)
    hold(**chosen.shown)
    layers = node_effects(chosen.learner, first, chosen.setting.effect).layers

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
    """Those that this model lacks are named once, and then dropped from the URL."""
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
