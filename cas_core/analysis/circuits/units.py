"""What a study knows of single units: their effects, edges, paths and names."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.circuits.circuit import mean_effects
from cas_core.circuits.graph import strongest_paths
from cas_core.circuits.layers import Layer, parse_unit
from cas_core.errors import Undefined
from cas_core.spec.names import Effect
from cas_core.store.records import Edits
from cas_core.store.study_folder import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.memo import cached

_STATUS_ORDER = ("lost", "flipped", "gained", "shared")


class NodeEffects(NamedTuple):
    layers: tuple[Layer, ...]
    effects: list[NDArray[np.float32]]  # one [c, width] a layer; NaN for a class with no images


@cached()
def node_effects(learner: Learner, domain: str, effect: Effect = "logit") -> NodeEffects:
    """Δ of every unit, remembered apart from the table, whose edges may be huge."""
    table = learner.table(domain, effect)
    seen = table.counts.sum(axis=0)[:, None] > 0
    return NodeEffects(table.layers, [np.where(seen, x, np.nan) for x in mean_effects(table)])


def unit_table(graph: nx.DiGraph, names: Mapping[str, str]) -> pd.DataFrame:
    """The units of a diff: the lost first, and the strongest of their site first among them."""
    columns = ["layer", "status", "first", "second", "effect"]
    table = pd.DataFrame(list(graph.nodes.values()), pd.Index(graph, name="unit"), columns)
    size = table["effect"].abs()
    table = table.assign(
        name=[names.get(unit, "") for unit in graph],
        order=table["status"].map(_STATUS_ORDER.index),
        size=size / size.groupby(table["layer"]).transform("max"),
    )
    table = table.sort_values(["order", "size"], ascending=[True, False], kind="stable")
    table = table.reset_index()[["unit", "name", "status", "first", "second"]]
    return _absent_as_missing(table).assign(**_sides(graph))


def edge_table(graph: nx.DiGraph, unit: str, count: int = 5) -> pd.DataFrame:
    """A unit's strongest edges in, and then out. `unit` is the other end."""
    rows = []
    for direction, ends in (("in", graph.pred), ("out", graph.succ)):
        edges = sorted(ends.get(unit, {}).items(), key=lambda item: -abs(item[1]["weight"]))
        rows += [edge | {"direction": direction, "unit": other} for other, edge in edges[:count]]
    columns = ["direction", "unit", "status", "first", "second"]
    return _absent_as_missing(pd.DataFrame(rows, columns=columns)).assign(**_sides(graph))


@lru_cache(maxsize=2)
def path_table(graph: nx.DiGraph, through: tuple[str, ...] = (), count: int = 5) -> pd.DataFrame:
    """Each circuit's own strongest paths, and whether the other has all their edges, unflipped."""
    rows = []
    for title, side in {graph.graph[side]: side for side in ("first", "second")}.items():
        circuit = nx.DiGraph()
        circuit.add_nodes_from(
            (unit, node | {"effect": node[side]})
            for unit, node in graph.nodes.items()
            if node[side]
        )
        circuit.add_weighted_edges_from(edge for edge in graph.edges(data=side) if edge[2])
        for strength, units in strongest_paths(circuit, count, through):
            shared = all(graph.edges[edge]["status"] == "shared" for edge in pairwise(units))
            rows.append((title, units, strength, shared))
    return pd.DataFrame(rows, columns=["circuit", "units", "strength", "shared"])


def effects_by_class(learner: Learner, unit: str, effect: Effect) -> pd.DataFrame:
    """Δ with a row for each measured domain and a column a class; NaN where it has no images."""
    rows = {}
    for domain in learner.domains:
        with suppress(Undefined):
            layers, effects = node_effects(learner, domain, effect)
            layer, number = parse_unit(layers, unit)
            rows[domain] = effects[layer][:, number]
    return pd.DataFrame.from_dict(rows, "index", columns=learner.classes)


def name_unit(study: StudyFolder, learner_id: str, unit: str, name: str) -> None:
    """Save a unit's name with the study. An empty name removes it."""

    def change(edits: Edits) -> None:
        names = edits.unit_names.setdefault(learner_id, {})
        names[unit] = name.strip()
        if not names[unit]:
            del names[unit]

    study.edit(change)


def _sides(graph: nx.DiGraph) -> dict[str, str]:
    """What the columns `first` and `second` stand for, which a downloaded table must say."""
    names = (f"{end}_{name}" for end in ("first", "second") for name in ("domain", "class"))
    return {name: graph.graph[name] for name in names}


def _absent_as_missing(table: pd.DataFrame) -> pd.DataFrame:
    """A diff holds 0 for what a circuit lacks, which a table would pass off as a measurement."""
    return table.replace({"first": {0: np.nan}, "second": {0: np.nan}})
