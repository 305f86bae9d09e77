"""A story as a graph: its units, the earlier concepts that feed them, and the classes they reach.

1. A worker removes each concept in turn from a few of the class's source images, and from a few of
   its new ones. That gives each side's node effects and edges, from which K and ε cut a circuit.
2. The story's units are the last column. Going back a site at a time, the feeders are the concepts
   whose edges into the following column change most.
3. A lost unit leads to the class, and a gained one to its rival. Both are always reached. What
   the concepts leave unexplained is a node of its own.

With channels, or where the network cannot be run, the graph has only the last column.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np

from cas_core.circuits.cards import UnitCard, crops_of, firing_of
from cas_core.circuits.crops import strongest
from cas_core.circuits.drawing import Emphasis, scene, scene_edge
from cas_core.circuits.explanation import Explanation
from cas_core.circuits.graph import diff
from cas_core.circuits.head_units import UnitValues
from cas_core.display.theme import jpeg_url
from cas_core.errors import CasError
from cas_core.settings.measurements import Setting
from cas_core.settings.tasks import AblateConcepts
from cas_core.study.concepts import Concepts
from cas_core.study.effects import Unit, unit_id
from cas_core.study.files import Arrays
from cas_core.workers import address_of, ask_about

UNEXPLAINED = "unexplained"
_IMAGES = 8  # of each side. Each costs a pass of the network's tail for every concept
_FEEDERS = 5  # over all earlier sites, so that the graph opens on about ten units
_EDGES_DRAWN = 12  # between concepts


def story_graph(found: Explanation, setting: Setting, with_edges: bool = True) -> nx.DiGraph:
    """Return the `diff` of the class's circuits in the sources and in the new domain."""
    sides = (found.head.source, found.head.new)
    circuits = [_head_circuit(found, images) for images in sides]
    if found.concepts and with_edges:
        with suppress(CasError):
            effects = [_ablated(found, found.concepts, images) for images in sides]
            for circuit, measured in zip(circuits, effects, strict=True):
                _add_concepts(circuit, found.concepts, measured, setting)
    graph, sources = diff(*circuits), found.learner.fold.sources
    first = sources[0] if len(sources) == 1 else "the sources"
    graph.graph.update(learner=found.learner.id, k=setting.k, epsilon=setting.epsilon)
    for end, domain in (("first", first), ("second", found.domain)):
        graph.graph.update({end: domain, f"{end}_domain": domain, f"{end}_class": found.name})
    return graph


def _head_circuit(found: Explanation, images: UnitValues) -> nx.DiGraph:
    """Return the story's units, each with what it adds to the class's logit on these images."""
    circuit, layer = nx.DiGraph(), len(found.concepts.layers) - 1 if found.concepts else 0
    for number in found.story.tolist():
        unit, effect = found.head.ids[number], images.class_means[found.cls, number]
        effect *= found.head.weight[found.cls, number]
        site, kind, _ = unit.rsplit("/", 2)
        circuit.add_node(unit, site=site, kind=kind, layer=layer, number=number, effect=effect)
    return circuit


def _ablated(found: Explanation, concepts: Concepts, images: UnitValues) -> Arrays:
    """Return the concepts' effects on the images that are most surely of the class."""
    weights = images.membership[:, found.cls]
    rows = np.lexsort((images.ids, -weights))[: min(_IMAGES, np.count_nonzero(weights))]
    ids: dict[str, list[int]] = {}
    for row in rows:
        ids.setdefault(str(images.domains[row]), []).append(int(images.ids[row]))
    model = address_of(found.study, found.learner)
    return ask_about(found.learner, AblateConcepts(model, concepts.fitted, ids, found.cls))


def _add_concepts(
    circuit: nx.DiGraph, concepts: Concepts, effects: Arrays, setting: Setting
) -> None:
    """Add each layer's K concepts of largest |Δ|, and the edges among all with |w| > ε."""
    for depth, layer in enumerate(concepts.layers):
        nodes = effects[f"nodes.{depth}"]
        for number in np.argsort(-np.abs(nodes), kind="stable")[: setting.k].tolist():
            unit, effect = unit_id(concepts.layers, Unit(depth, number)), float(nodes[number])
            if effect:
                place = {"site": layer.site, "kind": layer.kind, "layer": depth, "number": number}
                circuit.add_node(unit, **place, effect=effect)
    for source, start in list(circuit.nodes.items()):
        for target, end in list(circuit.nodes.items()):
            if end["layer"] == start["layer"] + 1:
                weight = float(effects[f"edges.{start['layer']}"][start["number"], end["number"]])
                if abs(weight) > setting.epsilon:
                    circuit.add_edge(source, target, weight=weight)


def _columns(graph: nx.DiGraph, story: list[str]) -> list[list[str]]:
    """Return the feeders of each earlier site, and last the story's units."""
    columns = [story]
    earlier = len(set(nx.get_node_attributes(graph, "layer").values())) - 1
    for step in range(earlier):
        changes: dict[str, float] = {}
        for source, _, edge in graph.in_edges(columns[0], data=True):
            changes[source] = changes.get(source, 0) + abs(edge["second"] - edge["first"])
        count = max(1, (_FEEDERS + earlier - 1 - step) // earlier)
        columns.insert(0, sorted(changes, key=changes.__getitem__, reverse=True)[:count])
    return columns


def story_scene(
    found: Explanation, graph: nx.DiGraph, cards: Sequence[UnitCard], selected: str | None = None
) -> dict[str, Any]:
    """Return the scene of a `story_graph`, which opens on the story. `cards` lend their crops."""
    drawn = scene(graph, Emphasis(found.captions, selected))
    columns = _columns(graph, [card.unit for card in cards])
    feeders = [unit for column in columns[:-1] for unit in column]
    pictures = {card.unit: card.crops[0].jpeg for card in cards if card.crops}
    if pictures:
        with suppress(CasError):
            for unit in feeders:
                best = crops_of(found, unit, 1, strongest(firing_of(found, unit), 1, 1))
                if best:
                    pictures[unit] = best[0].jpeg

    among = graph.subgraph([*feeders, *columns[-1]]).edges
    change = {edge: abs(among[edge]["second"] - among[edge]["first"]) for edge in among}
    largest = sorted(change, key=change.__getitem__, reverse=True)[:_EDGES_DRAWN]
    edges = [
        scene_edge(u, v, among[u, v], change[u, v] / (change[largest[0]] or 1)) for u, v in largest
    ]
    edges += _edges_to_classes(found)
    outputs = {found.name: f"recall {found.source_recall:.0%} → {found.recall:.0%}"}
    for name in (found.learner.classes[found.rival], *found.units["speaks_for"]):
        outputs.setdefault(name, "rival")
    carried = found.units.set_index("unit")["share"].fillna(0)
    shares = carried.map("{:.0%}".format).to_dict()
    if found.concepts and not np.isnan(found.unexplained):
        columns[-1].append(UNEXPLAINED)
        shares[UNEXPLAINED] = f"{found.unexplained:z.0%}"
        size = abs(found.unexplained) / carried.max()
        edges.append(_to_class(UNEXPLAINED, found.name, "shared", size))
    drawn["story"] = {
        "columns": columns,
        "edges": edges,
        "outputs": list(outputs.items()),
        "shares": shares,
        "changes": {card.unit: card.change for card in cards},
        "pictures": {unit: jpeg_url(content) for unit, content in pictures.items()},
    }
    return drawn


def _edges_to_classes(found: Explanation) -> list[dict[str, Any]]:
    """Return an edge from each unit to the class that it speaks for, sized beside the largest.

    Where none speaks for the class or for its rival, the unit that moves the class furthest towards
    that rival leads there too, since it speaks against one as much as for the other.
    """
    units, weight = found.units, found.head.weight[:, found.story]
    rows = units.assign(size=found.parts[found.story] / found.parts.max()).to_dict("records")
    edges = [_to_class(x["unit"], x["speaks_for"], x["change"], x["size"]) for x in rows]
    moves = (units["mean"] - units["source_mean"]) * (weight[found.rival] - weight[found.cls])
    mover = rows[moves.argmax()]
    is_for_rival = (mover["change"] == "gained") == (moves.max() > 0)
    ends = {found.name: not is_for_rival, found.learner.classes[found.rival]: is_for_rival}
    for name, is_for in ends.items():
        if name not in set(units["speaks_for"]):
            size = mover["size"] if is_for else -mover["size"]
            edges.append(_to_class(mover["unit"], name, mover["change"], size))
    return edges


def _to_class(unit: str, name: str, status: str, size: float) -> dict[str, Any]:
    fate = {"status": status, "first": size, "second": size}
    return scene_edge(unit, f"class {name}", fate, min(abs(size), 1))
