"""Two circuits of one model in one graph, and what can be said of their difference.

The few units that carry most of the difference between two circuits, with like ones grouped.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from cas_core.circuits.graph import circuit_graph, diff
from cas_core.circuits.similarity import Part, circuits_of
from cas_core.circuits.units import node_effects
from cas_core.errors import Undefined
from cas_core.estimates.rates import rates
from cas_core.settings.measurements import Setting
from cas_core.study.effects import Circuits, Unit, enough_images, require_groups
from cas_core.study.learner import Learner, extent
from cas_core.study.memo import cached

DOZEN = 12
_ALIKE = 0.5  # the correlation of two units' activations

Carried = Literal["effect", "difference", "fall", "rise"]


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
    table, index = (
        learner.table(side.domain, setting.effect, setting.units),
        learner.classes.index(side.label),
    )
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


# A unit's part in each, from its Δ on the two sides.
_PARTS: dict[Carried, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "effect": lambda first, _: np.abs(first),
    "difference": lambda first, second: np.abs(second - first),
    "fall": lambda first, second: (first - second).clip(min=0),
    "rise": lambda first, second: (second - first).clip(min=0),
}


class KeyUnits(NamedTuple):
    groups: list[list[str]]  # each within one site; the largest change first
    effects: dict[str, tuple[float, float]]  # Δ on both sides, also where a circuit leaves it out
    carried: Carried
    share: float  # of that, summed over all the model's units; sites count alike
    recalls: tuple[float, float]  # NaN without labels


@cached()
def key_units(learner: Learner, first: Side, second: Side, setting: Setting) -> KeyUnits:
    """Of each site equally many: those whose Δ falls most, or rises where the recall does.

    Sites are not compared, since each carries the same signal again at a scale of its own.
    """
    graph = compare(learner, first, second, setting)
    layers = node_effects(learner, first.domain, setting).layers
    before, after = (_effects(learner, side, setting) for side in (first, second))
    recalls = _recall(learner, first), _recall(learner, second)
    carried = _carried(first, second, recalls)
    sizes = list(map(_PARTS[carried], before, after))
    whole, members = defaultdict[str, float](float), defaultdict(list)
    for layer, size in zip(layers, sizes, strict=True):
        whole[layer.site] += size.sum()
    size_of, effects = {}, {}
    for unit, node in graph.nodes.items():
        layer, number = node["layer"], node["number"]
        members[node["site"]].append(unit)
        size_of[unit] = sizes[layer][number]
        effects[unit] = float(before[layer][number]), float(after[layer][number])

    groups, shares = [], []
    for site, units in members.items():
        top = sorted(units, key=size_of.__getitem__, reverse=True)[: max(1, DOZEN // len(members))]
        shares.append(sum(map(size_of.__getitem__, top)) / (whole[site] or 1))
        falls = {unit: effects[unit][1] < effects[unit][0] for unit in top}
        groups += _grouped(falls, _likeness(learner, graph, top, {first.domain, second.domain}))
    return KeyUnits(
        groups,
        {unit: effects[unit] for group in groups for unit in group},
        carried,
        float(np.mean(shares or 0)),
        recalls,
    )


def _carried(first: Side, second: Side, recalls: tuple[float, float]) -> Carried:
    if first.label != second.label:
        return "difference"
    if first.domain == second.domain:
        return "effect"
    return "rise" if recalls[1] > recalls[0] else "fall"


def _effects(learner: Learner, side: Side, setting: Setting) -> list[np.ndarray]:
    found = node_effects(learner, side.domain, setting).effects
    return [each[learner.classes.index(side.label)] for each in found]


def _likeness(
    learner: Learner, graph: nx.DiGraph, units: list[str], domains: set[str]
) -> pd.DataFrame:
    """|Correlation| over the measured images. A signed unit may fire at either end."""
    columns = dict.fromkeys(units, np.zeros(0))
    with suppress(Undefined):  # an abridged study keeps no activations
        samples = [
            learner.sample(domain, graph.graph["units"]).activations.units for domain in domains
        ]
        for unit in units:
            node = graph.nodes[unit]
            columns[unit] = np.concatenate([x[node["layer"]][:, node["number"]] for x in samples])
    return pd.DataFrame(columns, dtype=float).corr().abs()


def _grouped(falls: dict[str, bool], likeness: pd.DataFrame) -> list[list[str]]:
    """A unit joins the first group that changes its way, and all of whose units are like it."""
    groups: list[list[str]] = []
    for unit in falls:
        alike = likeness[unit] > _ALIKE
        fitting = (g for g in groups if falls[g[0]] == falls[unit] and alike[g].all())
        if group := next(fitting, None):
            group.append(unit)
        else:
            groups.append([unit])
    return groups


def _recall(learner: Learner, side: Side) -> float:
    try:
        return float(rates(learner, side.domain).recall[learner.classes.index(side.label)])
    except Undefined:
        return np.nan
