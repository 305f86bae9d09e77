"""A circuit diff as the plain data that `circuit_view.js` draws, in a page or in an export."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any

import networkx as nx

from cas_core.circuits.graph import isolate
from cas_core.figures.circuit_layout import Band, Edge, arrange, edge_strengths, sites
from cas_core.figures.theme import BLUE, ORANGE

DEFAULT_EDGES = 60
_EDGES_OF_SELECTED = 12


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
    strengths, bands = _layout(graph)
    drawn = _drawn(graph, strengths, emphasis)
    in_focus = {*emphasis.isolated, *chain(*drawn)} if emphasis.isolated else graph
    sizes = _sizes(graph)
    return {
        "sides": list(dict.fromkeys([graph.graph["first"], graph.graph["second"]])),
        "sites": sites(graph),
        "bands": [band._asdict() for band in bands],
        "nodes": {
            unit: {
                "number": node["number"],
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
        "edges": [
            {
                "from": source,
                "to": target,
                "status": (edge := graph[source][target])["status"],
                "values": [edge["first"], edge["second"]],
                "strength": round(strengths[source, target], 3),
            }
            for source, target in drawn
        ],
        "selected": emphasis.selected if emphasis.selected in graph else None,
        "note": _note(len(drawn), len(strengths), bool(emphasis.isolated)),
    }


@cache
def library_path() -> Path:
    """The vis-network that pyvis bundles. Importing pyvis itself would load IPython."""
    spec = find_spec("pyvis")
    assert spec and spec.origin
    return next(Path(spec.origin).parent.glob("lib/vis-9.1*/vis-network.min.js"))


@cache
def library_script() -> str:
    return library_path().read_text("utf-8").partition("//# sourceMappingURL")[0]


def view_script() -> str:
    """It defines the class `CircuitView`."""
    colours = f'const [POSITIVE, NEGATIVE] = ["{BLUE}", "{ORANGE}"];'
    parts = (_asset(f"circuit_{part}.js") for part in ("places", "paint", "view"))
    return "\n".join([colours, *parts])


def view_style() -> str:
    return _asset("circuit_view.css")


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


@lru_cache(maxsize=2)
def _layout(graph: nx.DiGraph) -> tuple[dict[Edge, float], list[Band]]:
    strengths = edge_strengths(graph)
    return strengths, arrange(graph, dict(islice(strengths.items(), DEFAULT_EDGES)))


def _drawn(graph: nx.DiGraph, strengths: dict[Edge, float], emphasis: Emphasis) -> list[Edge]:
    """The strongest edges, and the selected unit's own."""
    if emphasis.isolated:
        strongest = islice(edge_strengths(isolate(graph, emphasis.isolated)), emphasis.edges)
        # Hiding edges can cut others off from the isolated units.
        return list(isolate(graph.edge_subgraph(strongest), emphasis.isolated).edges)
    own = islice((edge for edge in strengths if emphasis.selected in edge), _EDGES_OF_SELECTED)
    return list(dict.fromkeys([*islice(strengths, emphasis.edges), *own]))


def _sizes(graph: nx.DiGraph) -> dict[str, list[float]]:
    """|Δ| in each circuit, as a share of the largest in the unit's layer in that circuit."""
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
