"""A circuit diff as the plain data that `circuit_view.js` draws, in a page or in an export."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import chain, islice
from math import isnan
from pathlib import Path
from typing import Any

import networkx as nx

from cas_core.analysis.circuits.key_units import KeyUnits
from cas_core.circuits.graph import isolate
from cas_core.figures.circuit_layout import Band, Edge, arrange, edge_strengths, sites
from cas_core.figures.theme import BLUE, ORANGE
from cas_core.figures.urls import jpeg_url
from cas_core.jobs.crops import Portrait

DEFAULT_EDGES = 60
_EDGES_OF_SELECTED = 12
_KEY_EDGES = 14


@dataclass(frozen=True)
class Emphasis:
    """What a user has singled out. None of it moves a unit."""

    names: Mapping[str, str] = field(default_factory=dict)
    selected: str | None = None
    pinned: Collection[str] = ()
    isolated: Collection[str] = ()  # only paths through these are drawn; all when empty
    edges: int = DEFAULT_EDGES
    off: Collection[str] = ()  # knocked out


def scene(
    graph: nx.DiGraph,
    emphasis: Emphasis,
    key: KeyUnits | None = None,
    portraits: Mapping[str, Portrait] | None = None,
) -> dict[str, Any]:
    """With `key` it opens on those units."""
    strengths, bands = _layout(graph)
    drawn = _drawn(graph, strengths, emphasis)
    in_focus = {*emphasis.isolated, *chain(*drawn)} if emphasis.isolated else graph
    sizes = _sizes(graph)
    singled_out = set[str](graph) & {*emphasis.pinned, *emphasis.off, emphasis.selected}
    beyond = sorted(singled_out - set(key.effects if key else ())) + list(emphasis.isolated)
    return {
        "title": _title(graph),
        "subject": subject_of(graph),
        "key": _key(graph, key, sizes) if key and graph else None,
        "portraits": portrait_data(portraits) if portraits else None,
        "beyond": " ".join(beyond + [str(emphasis.edges)] * (emphasis.edges != DEFAULT_EDGES)),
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
        "edges": [_edge(*edge, graph.edges[edge], strengths[edge]) for edge in drawn],
        "selected": emphasis.selected if emphasis.selected in graph else None,
        "note": _note(len(drawn), len(strengths), bool(emphasis.isolated)),
    }


def subject_of(graph: nx.DiGraph) -> str:
    """The same for graphs in which a unit has the same portrait."""
    return " ".join(graph.graph[name] for name in ("learner", "units", "first_class"))


def portrait_data(portraits: Mapping[str, Portrait]) -> dict[str, Any]:
    return {
        unit: {
            "source": jpeg and jpeg_url(jpeg),
            "caption": caption,
            "automatic": automatic,
        }
        for unit, (jpeg, caption, automatic) in portraits.items()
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
    parts = ("text", "places", "paint", "key_units", "svg", "view")
    return "\n".join([colours, *(_asset(f"circuit_{part}.js") for part in parts)])


def view_style() -> str:
    return _asset("circuit_view.css")


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


@lru_cache(maxsize=2)
def _layout(graph: nx.DiGraph) -> tuple[dict[Edge, float], list[Band]]:
    strengths = edge_strengths(graph)
    return strengths, arrange(graph, dict(islice(strengths.items(), DEFAULT_EDGES)))


def _edge(source: str, target: str, fate: Mapping[str, Any], strength: float) -> dict[str, Any]:
    return {
        "from": source,
        "to": target,
        "status": fate["status"],
        "values": [fate["first"], fate["second"]],
        "strength": round(strength, 3),
    }


def _key(graph: nx.DiGraph, key: KeyUnits, sizes: dict[str, list[float]]) -> dict[str, Any]:
    """The last site's units lead to the class, by their effect on it."""
    about, nodes = graph.graph, graph.nodes
    columns = [[g for g in key.groups if nodes[g[0]]["site"] == site] for site in sites(graph)]
    among = islice(edge_strengths(graph.subgraph(key.effects)).items(), _KEY_EDGES)
    edges = [_edge(*edge, graph.edges[edge], strength) for edge, strength in among]
    edges += [_edge(unit, "output", nodes[unit], max(sizes[unit])) for unit in chain(*columns[-1])]
    alone = key.carried == "effect"
    recalls = ["?" if isnan(each) else f"{each:.0%}" for each in key.recalls[: 2 - alone]]
    units = f"{len(key.effects)} {about['units']} units"
    note = f"These {units} carry {key.share:.0%} of the {key.carried}"
    change = " in effect (▼ ▲) from {first} to {second}.".format_map(about)
    return {
        "columns": columns,
        "edges": edges,
        "effects": key.effects,
        "changes": {
            unit: f"{old:.2g}" if alone else f"{'▼' if new < old else '▲'}{abs(new - old):.2g}"
            for unit, (old, new) in key.effects.items()
        },
        "classes": " / ".join(dict.fromkeys([about["first_class"], about["second_class"]])),
        "recall": "" if set(recalls) == {"?"} else f"recall {'→'.join(recalls)}",
        "note": note + ("." if alone else change),
    }


def _title(graph: nx.DiGraph) -> str:
    about = graph.graph
    ends = (f"{about[f'{x}_class']} in {about[f'{x}_domain']}" for x in ("first", "second"))
    return f"{' → '.join(dict.fromkeys(ends))} ({about['learner']})"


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
