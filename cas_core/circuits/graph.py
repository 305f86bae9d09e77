"""One class's circuit as a networkx graph: building it, comparing two, and following paths."""

from collections.abc import Collection, Iterable, Iterator
from heapq import nlargest
from math import hypot
from typing import Any, Literal, NamedTuple

import networkx as nx
import numpy as np

from cas_core.study.effects import Circuits, Unit, links, unit_id

Status = Literal["shared", "lost", "gained", "flipped"]


class Path(NamedTuple):
    """A chain of units along edges, with its strength."""

    strength: float
    units: tuple[str, ...]


def circuit_graph(circuits: Circuits, index: int) -> nx.DiGraph:
    """Return a class's circuit. Its nodes are named by `unit_id`, layer by layer, strongest first.

    A node has `site`, `kind`, `layer`, `number` and `effect`, and an edge has `weight`: all plain
    Python values, so that the graph can be written as GraphML or JSON.
    """
    graph = nx.DiGraph()
    names = []
    for depth, layer in enumerate(circuits.layers):
        numbers, effects = circuits.units[depth][index].tolist(), circuits.effects[depth][index]
        names.append([unit_id(circuits.layers, Unit(depth, number)) for number in numbers])
        for slot in np.flatnonzero(effects):
            graph.add_node(
                names[depth][slot],
                site=layer.site,
                kind=layer.kind,
                layer=depth,
                number=numbers[slot],
                effect=float(effects[slot]),
            )
    for (source, target), weights in zip(links(circuits.layers), circuits.weights, strict=True):
        rows, columns = np.nonzero(weights[index])
        graph.add_weighted_edges_from(
            (names[source][row], names[target][column], weight)
            for row, column, weight in zip(
                rows, columns, weights[index, rows, columns].tolist(), strict=True
            )
        )
    return graph


def diff(first: nx.DiGraph, second: nx.DiGraph) -> nx.DiGraph:
    """Return both circuits in one graph, whose nodes and edges say what became of them.

    Each has a `status`, its value in the `first` and the `second` circuit (0 where absent), and
    the larger of the two in size as its `effect` or `weight`.
    """
    union = nx.DiGraph()
    nodes = dict(first.nodes(data=True)) | dict(second.nodes(data=True))
    effects = [dict(graph.nodes(data="effect")) for graph in (first, second)]
    union.add_nodes_from((unit, nodes[unit] | fate) for unit, fate in _fates("effect", *effects))
    weights = [{(u, v): w for u, v, w in graph.edges(data="weight")} for graph in (first, second)]
    union.add_edges_from((*edge, fate) for edge, fate in _fates("weight", *weights))
    return union


def strongest_paths(
    graph: nx.DiGraph, count: int = 10, through: Collection[str] = ()
) -> list[Path]:
    """Return the strongest paths from a unit with no edge in to a unit with no edge out.

    Strength is the geometric mean of a path's |w| and its last unit's |Δ|, each relative to the
    norm of its layer. With `through`, a path must pass through at least one of those units.
    """
    effect_norms = _norms((node["layer"], node["effect"]) for node in graph.nodes.values())
    layer_of = dict(graph.nodes(data="layer"))
    weight_norms = _norms((layer_of[u], weight) for u, _, weight in graph.edges(data="weight"))

    # Products rank paths as their means do only at one length, and a path that has yet to meet a
    # chosen unit must not displace one that has: so each unit keeps its best for each such state.
    best: dict[str, dict[tuple[int, bool], list[tuple[float, tuple[str, ...]]]]] = {}
    finished = []
    for unit in sorted(graph, key=layer_of.__getitem__):
        chosen = not through or unit in through
        arriving: dict = {} if graph.pred[unit] else {(1, chosen): [(1.0, ())]}
        for source, edge in graph.pred[unit].items():
            share = abs(edge["weight"]) / weight_norms[layer_of[source]]
            for (length, met), paths in best[source].items():
                arriving.setdefault((length + 1, met or chosen), []).extend(
                    (product * share, units) for product, units in paths
                )
        best[unit] = {
            state: [(product, (*units, unit)) for product, units in nlargest(count, paths)]
            for state, paths in arriving.items()
        }
        if graph.pred[unit] and not graph.succ[unit]:
            share = abs(graph.nodes[unit]["effect"]) / effect_norms[layer_of[unit]]
            finished += [
                Path((product * share) ** (1 / length), units)
                for (length, met), paths in best[unit].items()
                for product, units in paths
                if met
            ]
    return nlargest(count, finished)


def isolate(graph: nx.DiGraph, units: Iterable[str]) -> nx.DiGraph:
    """Return what lies on a path through one of `units`. Those that the graph lacks are ignored."""
    chosen = {unit for unit in units if unit in graph}
    upstream = chosen.union(*(nx.ancestors(graph, unit) for unit in chosen))
    downstream = chosen.union(*(nx.descendants(graph, unit) for unit in chosen))
    return nx.subgraph_view(
        graph,
        filter_node=lambda unit: unit in upstream or unit in downstream,
        filter_edge=lambda source, target: target in upstream or source in downstream,
    ).copy()


def _fates(key: str, before: dict, after: dict) -> Iterator[tuple[Any, dict[str, Any]]]:
    for element in before | after:
        old, new = before.get(element, 0.0), after.get(element, 0.0)
        larger = old if abs(old) >= abs(new) else new
        yield element, {key: larger, "first": old, "second": new, "status": _status(old, new)}


def _status(old: float, new: float) -> Status:
    if not new:
        return "lost"
    if not old:
        return "gained"
    return "shared" if (old > 0) == (new > 0) else "flipped"


def _norms(values_by_layer: Iterable[tuple[int, float]]) -> dict[int, float]:
    norms: dict[int, float] = {}
    for layer, value in values_by_layer:
        norms[layer] = hypot(norms.get(layer, 0.0), value)
    return norms
