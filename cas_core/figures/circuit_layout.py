"""Where the units of a circuit diff go, and which of its edges are worth drawing.

A site is a column. Across the columns runs a band for each kind of unit and each status, so the
picture reads like a Venn diagram: lost units above, shared ones between, gained ones below.
"""

from collections import defaultdict
from typing import NamedTuple, get_args

import networkx as nx
import numpy as np

from cas_core.circuits.graph import Status
from cas_core.circuits.layers import UnitKind

Edge = tuple[str, str]

_STATUSES: tuple[Status, ...] = ("lost", "shared", "flipped", "gained")
_SWEEPS = 4


class Band(NamedTuple):
    kind: UnitKind
    status: Status
    columns: list[list[str]]  # each site's units, from the top


def sites(graph: nx.DiGraph) -> list[str]:
    nodes = sorted(graph.nodes.values(), key=lambda node: node["layer"])
    return list(dict.fromkeys(node["site"] for node in nodes))


def edge_strengths(graph: nx.DiGraph) -> dict[Edge, float]:
    """Every edge in the order of drawing, with |w| as a share of its link's and circuit's largest.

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
    """Each unit's distance from the top, in rows. A column's units fill their band evenly."""
    height: dict[str, float] = {}
    top = 0
    for band in bands:
        rows = max(map(len, band.columns))
        for units in band.columns:
            height |= {unit: top + rows * (i + 0.5) / len(units) for i, unit in enumerate(units)}
        top += rows
    return height
