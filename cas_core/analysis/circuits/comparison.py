"""Two circuits of one model in one graph, and what can be said of their difference."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import networkx as nx
import numpy as np

from cas_core.circuits.circuit import Circuits
from cas_core.circuits.graph import circuit_graph, diff
from cas_core.circuits.layers import Unit
from cas_core.errors import Undefined
from cas_core.metrics.resampling import enough_images, require_groups
from cas_core.spec.measure import Setting
from cas_core.study.extent import extent
from cas_core.study.learner import Learner, Part
from cas_core.study.memo import cached


class Side(NamedTuple):
    """One circuit: a class in a domain."""

    domain: str
    label: str


@cached()
def compare(learner: Learner, first: Side, second: Side, setting: Setting) -> nx.DiGraph:
    """The `diff` of two circuits, with attributes that say which. It is shared: never change it.

    A class with no image in a domain has no circuit there. It has lost nothing, so the graph is
    empty, and `no_image` names the side.
    """
    before, after = (
        circuit_graph(learner.circuits(domain, setting), learner.classes.index(label))
        for domain, label in (first, second)
    )
    graph = diff(before, after)
    for end, (domain, label) in (("second", second), ("first", first)):
        if not extent(learner, domain, setting.effect).images[learner.classes.index(label)]:
            graph = nx.DiGraph(no_image=end)
    graph.graph.update(
        learner=learner.id,
        units=learner.units,
        k=setting.k,
        epsilon=setting.epsilon,
        effect=setting.effect,
    )
    for end, side, other in (("first", first, second), ("second", second, first)):
        graph.graph[end] = _title(side, other)
        graph.graph[f"{end}_domain"], graph.graph[f"{end}_class"] = side
    return graph


def finding(graph: nx.DiGraph, stress: Callable[[str], str] = str) -> str:
    """What became of the first circuit's units. Every name passes through `stress`."""
    about = graph.graph
    first, second, label = (stress(about[name]) for name in ("first", "second", "first_class"))
    count = Counter(status for _, status in graph.nodes(data="status"))
    total = len(graph) - count["gained"]
    if end := about.get("no_image"):
        absent, domain = (stress(about[f"{end}_{name}"]) for name in ("class", "domain"))
        return f"There is no image of {absent} in {domain}, so it has no circuit there to compare."
    if not graph:
        return "The circuits are empty: removing a unit changes nothing on these images."
    if first == second:
        return f"The circuit of {first} has {total} units and {graph.number_of_edges():,} edges."
    if not total:
        return f"The circuit of {first} is empty, and that of {second} has {len(graph)} units."
    if about["first_class"] != about["second_class"]:
        shared = stress(f"shares {count['shared']} of its {total} units")
        opposed = f", and uses {count['flipped']} more with the opposite sign"
        return f"The circuit of {first} {shared} with {second}{opposed * bool(count['flipped'])}."
    lost = stress(f"loses {count['lost']} of its {total} units")
    flips = f", flips the sign of {count['flipped']}" if count["flipped"] else ""
    return f"From {first} to {second}, {label} {lost}{flips} and gains {count['gained']}."


def lost_share(graph: nx.DiGraph) -> float:
    """The share of the first circuit's |Δ| in units that the second lacks; layers count alike."""
    lost, whole = Counter[int](), Counter[int]()
    for node in graph.nodes.values():
        whole[node["layer"]] += abs(node["first"])
        lost[node["layer"]] += abs(node["first"]) * (node["status"] == "lost")
    return float(np.mean([lost[layer] / total for layer, total in whole.items() if total] or 0))


@cached()
def lost_by_chance(learner: Learner, side: Side, setting: Setting) -> int | None:
    """The units that a circuit loses between two halves of its own images, if that can be told."""
    table, index = learner.table(side.domain, setting.effect), learner.classes.index(side.label)
    try:
        require_groups(table, setting.k)
    except Undefined:
        return None
    if not enough_images(table)[index]:
        return None
    groups = tuple(range(len(table.counts)))
    even, odd = (learner.circuits(Part(side.domain, groups[i::2]), setting) for i in (0, 1))
    return len(units_of(even, index) - units_of(odd, index))


def units_of(circuits: Circuits, index: int) -> set[Unit]:
    return {
        Unit(layer, int(number))
        for layer, (units, effects) in enumerate(zip(circuits.units, circuits.effects, strict=True))
        for number in units[index][effects[index] != 0]
    }


def _title(side: Side, other: Side) -> str:
    """What tells a circuit from the other one."""
    if side.label == other.label and side.domain != other.domain:
        return side.domain
    if side.domain == other.domain and side.label != other.label:
        return side.label
    return f"{side.label} in {side.domain}"
