"""Two circuits of one model in one graph, and what can be said of their difference."""

from collections import Counter, defaultdict
from typing import NamedTuple

import networkx as nx
import numpy as np

from cas_core.circuits.graph import circuit_graph, diff
from cas_core.circuits.similarity import Part, circuits_of
from cas_core.display.text import Markup, counted, markup
from cas_core.errors import Undefined
from cas_core.settings.measurements import Setting
from cas_core.study.effects import Circuits, Unit, enough_images, require_groups
from cas_core.study.learner import Learner, extent, outline
from cas_core.study.memo import cached


class Side(NamedTuple):
    """One circuit: a class in a domain."""

    domain: str
    label: str


@cached()
def compare(learner: Learner, first: Side, second: Side, setting: Setting) -> nx.DiGraph:
    """Return the `diff` of two circuits, with attributes that say which. Never change it.

    A class with no image in a domain has no circuit there. It has lost nothing, so the graph is
    empty, and `no_image` names the side.
    """
    before, after = (
        circuit_graph(circuits_of(learner, domain, setting), learner.classes.index(label))
        for domain, label in (first, second)
    )
    graph = diff(before, after)
    for end, (domain, label) in (("second", second), ("first", first)):
        if not extent(learner, domain, setting).images[learner.classes.index(label)]:
            graph = nx.DiGraph(no_image=end)
    graph.graph.update(
        learner=learner.id,
        units=learner.units_of(setting),
        k=setting.k,
        epsilon=setting.epsilon,
        effect=setting.effect,
    )
    for end, side, other in (("first", first, second), ("second", second, first)):
        graph.graph[end] = _title(side, other)
        graph.graph[f"{end}_domain"], graph.graph[f"{end}_class"] = side
    return graph


def comparison_finding(graph: nx.DiGraph) -> Markup:
    """Return a sentence on what became of the first circuit's units."""
    about = graph.graph
    first, second = about["first"], about["second"]
    count = Counter(status for _, status in graph.nodes(data="status"))
    total = len(graph) - count["gained"]
    if "no_image" in about:
        template = "There is no image of <b>{}</b> in <b>{}</b>, so it has no circuit there."
        end = about["no_image"]
        return markup(template, about[f"{end}_class"], about[f"{end}_domain"])
    if not graph:
        return markup("The circuits are empty: removing a unit changes nothing on these images.")
    if first == second:
        template = "The circuit of <b>{}</b> has {} and {}."
        return markup(template, first, counted(total, "unit"), counted(len(graph.edges), "edge"))
    if not total:
        template = "The circuit of <b>{}</b> is empty, and that of <b>{}</b> has {}."
        return markup(template, first, second, counted(len(graph), "unit"))
    if about["first_class"] != about["second_class"]:
        opposed = f", and uses {count['flipped']} more with the opposite sign"
        return markup(
            "The circuit of <b>{}</b> <b>shares {} of its {}</b> with <b>{}</b>{}.",
            first,
            count["shared"],
            counted(total, "unit"),
            second,
            opposed if count["flipped"] else "",
        )
    return markup(
        "From <b>{}</b> to <b>{}</b>, <b>{}</b> <b>loses {} of its {}</b>{} and gains {}.",
        first,
        second,
        about["first_class"],
        count["lost"],
        counted(total, "unit"),
        f", flips the sign of {count['flipped']}" if count["flipped"] else "",
        count["gained"],
    )


def lost_share(graph: nx.DiGraph) -> float:
    """Return the share of the first circuit's |Δ| that the second lacks. Layers count alike."""
    lost, whole = defaultdict[int, float](float), defaultdict[int, float](float)
    for node in graph.nodes.values():
        whole[node["layer"]] += abs(node["first"])
        if node["status"] == "lost":
            lost[node["layer"]] += abs(node["first"])
    return float(np.mean([lost[layer] / total for layer, total in whole.items() if total] or 0))


@cached()
def lost_by_chance(learner: Learner, side: Side, setting: Setting) -> int | None:
    """Return how many units a circuit loses between halves of its own images, if that is known."""
    table = outline(learner.effects_file(side.domain, setting))
    index = learner.classes.index(side.label)
    try:
        require_groups(table, setting.k)
    except Undefined:
        return None
    if not enough_images(table)[index]:
        return None
    groups = tuple(range(len(table.counts)))
    even, odd = (circuits_of(learner, Part(side.domain, groups[i::2]), setting) for i in (0, 1))
    return len(units_of(even, index) - units_of(odd, index))


def units_of(circuits: Circuits, index: int) -> set[Unit]:
    """Return the units in one class's circuit."""
    return {
        Unit(layer, int(number))
        for layer, (units, effects) in enumerate(zip(circuits.units, circuits.effects, strict=True))
        for number in units[index][effects[index] != 0]
    }


def _title(side: Side, other: Side) -> str:
    """Return the words that tell a circuit from the other one."""
    if side.label == other.label and side.domain != other.domain:
        return side.domain
    if side.domain == other.domain and side.label != other.label:
        return side.label
    return f"{side.label} in {side.domain}"
