"""Two circuits in one picture: its layout, the scene that `view/view.js` draws, and its files.

1. A site is a column. Across the columns runs a band for each kind of unit and each status, so the
   picture reads like a Venn diagram: lost units above, shared ones between, gained ones below.
2. Circuits are nearly complete, so only the strongest edges are drawn, and the rest are counted.
3. Within its band, each unit moves towards its neighbours, so that those edges cross less.

GraphML and JSON hold every edge, and HTML holds the picture.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, get_args

import networkx as nx
import numpy as np

from cas_core.circuits.graph import Status, isolate
from cas_core.display.text import Markup, render
from cas_core.display.theme import BLUE, ORANGE
from cas_core.study.effects import UnitKind

Edge = tuple[str, str]

_STATUSES: tuple[Status, ...] = ("lost", "shared", "flipped", "gained")
_SWEEPS = 4  # over the columns; more remove hardly another crossing
DEFAULT_EDGES = 60  # that the eye can still follow
_EDGES_OF_SELECTED = 12
_VIEW = Path(__file__).with_name("view")


class Band(NamedTuple):
    """The units of one kind and status, across all sites."""

    kind: UnitKind
    status: Status
    columns: list[list[str]]  # each site's units, from the top


def sites(graph: nx.DiGraph) -> list[str]:
    """Return the graph's sites, from the input onwards."""
    nodes = sorted(graph.nodes.values(), key=lambda node: node["layer"])
    return list(dict.fromkeys(node["site"] for node in nodes))


def edge_strengths(graph: nx.DiGraph) -> dict[Edge, float]:
    """Return every edge in the order of drawing, with |w| as a share of its link's largest.

    By raw |w|, one link or one circuit would take up the picture. So links take turns, and one
    with more edges gets more turns.
    """
    layer_of = dict(graph.nodes(data="layer"))
    edges = list(graph.edges(data=True))
    link = np.array([layer_of[source] for source, _, _ in edges])
    sizes = np.abs([(edge["first"], edge["second"]) for _, _, edge in edges])
    strength, turn = np.zeros((2, len(edges)))
    for members in (np.flatnonzero(link == each) for each in set(link)):
        largest = sizes[members].max(axis=0)
        strength[members] = (sizes[members] / np.where(largest > 0, largest, 1)).max(axis=1)
        ranked = members[np.argsort(-strength[members], kind="stable")]
        turn[ranked] = np.arange(len(members)) / np.sqrt(len(members))
    return {edges[i][:2]: float(strength[i]) for i in np.argsort(turn, kind="stable")}


def arrange(graph: nx.DiGraph, edges: dict[Edge, float]) -> list[Band]:
    """Sort units into bands, and move each towards its neighbours so that `edges` cross less."""
    columns = sites(graph)
    cells = defaultdict(list)
    for unit, node in graph.nodes.items():
        cells[node["kind"], node["status"], node["site"]].append(unit)
    bands = [
        Band(kind, status, [cells[kind, status, site] for site in columns])
        for kind in get_args(UnitKind)
        for status in _STATUSES
    ]
    bands = [band for band in bands if any(band.columns)]

    neighbours = defaultdict(list)
    for (source, target), strength in edges.items():
        neighbours[source].append((target, strength))
        neighbours[target].append((source, strength))
    height = heights(bands)

    def barycentre(unit: str) -> float:
        if not (pulls := neighbours[unit]):
            return height[unit]
        return sum(height[other] * pull for other, pull in pulls) / sum(pull for _, pull in pulls)

    for column in list(range(len(columns))) * _SWEEPS:
        for band in bands:
            band.columns[column].sort(key=barycentre)
        height = heights(bands)
    return bands


def heights(bands: list[Band]) -> dict[str, float]:
    """Return each unit's distance from the top, in rows. A column's units fill a band evenly."""
    height: dict[str, float] = {}
    top = 0
    for band in bands:
        rows = max(map(len, band.columns))
        for units in band.columns:
            height |= {unit: top + rows * (i + 0.5) / len(units) for i, unit in enumerate(units)}
        top += rows
    return height


@dataclass(frozen=True)
class Emphasis:
    """What a user has singled out. None of it moves a unit."""

    names: Mapping[str, str] = field(default_factory=dict)
    selected: str | None = None
    pinned: Collection[str] = ()
    isolated: Collection[str] = ()  # only paths through these are drawn; all when empty
    edges: int = DEFAULT_EDGES
    off: Collection[str] = ()  # knocked out


def scene(graph: nx.DiGraph, emphasis: Emphasis) -> dict[str, Any]:
    """Return the plain data from which `view.js` draws a diff, in a page or in an export."""
    strengths, bands = _layout(graph)
    drawn = _drawn(graph, strengths, emphasis)
    in_focus = {*emphasis.isolated, *chain(*drawn)} if emphasis.isolated else graph
    sizes = _sizes(graph)
    return {
        "title": _title(graph),
        "setting": "{learner} at K = {k}, ε = {epsilon:g}".format_map(graph.graph),
        "sides": list(dict.fromkeys([graph.graph["first"], graph.graph["second"]])),
        "sites": sites(graph),
        "bands": [band._asdict() for band in bands],
        "nodes": {
            unit: {
                "number": node["number"],
                "kind": node["kind"],
                "name": emphasis.names.get(unit, ""),
                "status": node["status"],
                "values": [node["first"], node["second"]],
                "sizes": sizes[unit],
                "pinned": unit in emphasis.pinned,
                "off": unit in emphasis.off,
                "aside": unit not in in_focus,
            }
            for unit, node in graph.nodes.items()
        },
        "edges": [scene_edge(*edge, graph.edges[edge], strengths[edge]) for edge in drawn],
        "selected": emphasis.selected if emphasis.selected in graph else None,
        "note": _note(len(drawn), len(strengths), bool(emphasis.isolated)),
    }


@cache
def library_path() -> Path:
    """Return the vis-network that pyvis bundles. Importing pyvis itself would load IPython."""
    spec = find_spec("pyvis")
    assert spec and spec.origin
    return next(Path(spec.origin).parent.glob("lib/vis-9.1*/vis-network.min.js"))


@cache
def library_script() -> str:
    """Return vis-network's script, without its reference to a source map."""
    return library_path().read_text("utf-8").partition("//# sourceMappingURL")[0]


def view_script() -> str:
    """Return the script that defines the class `CircuitView`."""
    colours = f'const [POSITIVE, NEGATIVE] = ["{BLUE}", "{ORANGE}"];'
    parts = ("text", "places", "paint", "story", "svg", "view")
    return "\n".join([colours, *((_VIEW / f"{part}.js").read_text("utf-8") for part in parts)])


def view_style() -> str:
    """Return the style of a `CircuitView`."""
    return (_VIEW / "view.css").read_text("utf-8")


@lru_cache(maxsize=2)
def _layout(graph: nx.DiGraph) -> tuple[dict[Edge, float], list[Band]]:
    strengths = edge_strengths(graph)
    return strengths, arrange(graph, dict(islice(strengths.items(), DEFAULT_EDGES)))


def scene_edge(
    source: str, target: str, fate: Mapping[str, Any], strength: float
) -> dict[str, Any]:
    """Return an edge as a scene holds it. `fate` has its `status` and its two values."""
    return {
        "from": source,
        "to": target,
        "status": fate["status"],
        "values": [fate["first"], fate["second"]],
        "strength": round(strength, 3),
    }


def _title(graph: nx.DiGraph) -> str:
    about = graph.graph
    ends = (f"{about[f'{x}_class']} in {about[f'{x}_domain']}" for x in ("first", "second"))
    return f"{' → '.join(dict.fromkeys(ends))} ({about['learner']})"


def _drawn(graph: nx.DiGraph, strengths: dict[Edge, float], emphasis: Emphasis) -> list[Edge]:
    """Return the strongest edges, and the selected unit's own."""
    if emphasis.isolated:
        strongest = islice(edge_strengths(isolate(graph, emphasis.isolated)), emphasis.edges)
        # Hiding edges can cut others off from the isolated units.
        return list(isolate(graph.edge_subgraph(strongest), emphasis.isolated).edges)
    own = islice((edge for edge in strengths if emphasis.selected in edge), _EDGES_OF_SELECTED)
    return list(dict.fromkeys([*islice(strengths, emphasis.edges), *own]))


def _sizes(graph: nx.DiGraph) -> dict[str, list[float]]:
    """Return each unit's |Δ| in each circuit, as a share of the largest in its layer there."""
    largest: dict[tuple[int, str], float] = defaultdict(float)
    sides = ("first", "second")
    for node in graph.nodes.values():
        for side in sides:
            largest[node["layer"], side] = max(largest[node["layer"], side], abs(node[side]))
    return {
        unit: [round(abs(node[side]) / (largest[node["layer"], side] or 1), 3) for side in sides]
        for unit, node in graph.nodes.items()
    }


def _note(drawn: int, total: int, isolated: bool) -> str:
    if not total:
        return "No edge is stronger than ε."
    if drawn == total:
        return f"All {total:,} edges"
    return f"{drawn:,} {'isolated' if isolated else 'strongest'} edges, {total - drawn:,} hidden"


def to_graphml(graph: nx.DiGraph, names: Mapping[str, str]) -> str:
    """Return a diff as GraphML, with the user's names of its units."""
    return "\n".join(nx.generate_graphml(_named(graph, names)))


def to_json(graph: nx.DiGraph, names: Mapping[str, str]) -> str:
    """Return a diff in networkx's node-link format, with the user's names of its units."""
    return json.dumps(nx.node_link_data(_named(graph, names), edges="edges"), ensure_ascii=False)


def to_html(drawn: dict[str, Any], finding: Markup) -> str:
    """Return a scene under its sentence, as one page that asks no host for anything."""
    parts = {"style": view_style(), "library": library_script(), "view": view_script()}
    return str(render("circuit.html", scene=drawn, finding=finding, **parts))


def _named(graph: nx.DiGraph, names: Mapping[str, str]) -> nx.DiGraph:
    copy = graph.copy()
    nx.set_node_attributes(copy, dict(names), "name")
    return copy
