import json
from itertools import combinations, islice

import networkx as nx
import pytest

from cas_core.circuits.drawing import (
    Emphasis,
    arrange,
    edge_strengths,
    heights,
    scene,
    to_graphml,
    to_json,
)
from cas_core.circuits.graph import circuit_graph, diff
from cas_core.study.effects import prune
from tests.support.studies import HOSTILE
from tests.support.tables import synthetic_table


def planted(seed=0, epsilon=0, **options):
    tables = (synthetic_table(2, seed=seed, domain=d, drift=0.3, **options) for d in (0, 1))
    graph = diff(*(circuit_graph(prune(table, 20, epsilon), 0) for table in tables))
    graph.graph.update(first="photo", second="sketch", learner="m", k=20, epsilon=epsilon)
    graph.graph.update(first_class="dog", second_class="dog")
    graph.graph.update(first_domain="photo", second_domain="sketch")
    return graph


def crossings(graph, edges, height):
    return sum(
        graph.nodes[a]["layer"] == graph.nodes[c]["layer"]
        and (height[a] - height[c]) * (height[b] - height[d]) < 0
        for (a, b), (c, d) in combinations(edges, 2)
    )


@pytest.mark.parametrize("seed", range(3))
def test_ordering_units_removes_crossings(seed):
    graph = planted(seed)
    edges = dict(islice(edge_strengths(graph).items(), 60))
    ordered, by_size = (heights(arrange(graph, pulling)) for pulling in (edges, {}))
    assert crossings(graph, edges, ordered) < 0.8 * crossings(graph, edges, by_size)


def test_every_unit_sits_once_in_the_band_of_its_kind_and_status_and_the_column_of_its_site():
    graph = planted(heads=5)
    drawn = scene(graph, Emphasis())
    placed = [
        (unit, band["kind"], band["status"], site)
        for band in drawn["bands"]
        for site, units in zip(drawn["sites"], band["columns"], strict=True)
        for unit in units
    ]
    nodes = graph.nodes.items()
    assert sorted(placed) == sorted((u, n["kind"], n["status"], n["site"]) for u, n in nodes)
    assert drawn["sites"] == ["block0", "block1", "block2"]


def test_every_link_shows_its_strongest_edges_and_the_rest_are_counted():
    graph = planted(heads=5)
    drawn = scene(graph, Emphasis(edges=40))
    shown = {(edge["from"], edge["to"]) for edge in drawn["edges"]}
    assert drawn["note"] == f"40 strongest edges, {len(graph.edges) - 40:,} hidden"
    for layer in range(4):
        link = [edge for edge in graph.edges if graph.nodes[edge[0]]["layer"] == layer]
        for side in ("first", "second"):
            assert max(link, key=lambda edge: abs(graph.edges[edge][side])) in shown


def test_choosing_and_isolating_a_unit_moves_nothing():
    graph = planted()
    unit = [u for u, layer in graph.nodes(data="layer") if layer == 0][-1]
    plain, chosen, isolated = (
        scene(graph, emphasis)
        for emphasis in (Emphasis(), Emphasis(selected=unit), Emphasis(isolated=[unit], edges=20))
    )
    assert plain["bands"] == chosen["bands"] == isolated["bands"]
    assert sum(edge["from"] == unit for edge in chosen["edges"]) >= 12
    paths = nx.DiGraph((edge["from"], edge["to"]) for edge in isolated["edges"])
    assert set(paths) == {unit} | nx.descendants(paths, unit)
    assert {u for u, node in isolated["nodes"].items() if not node["aside"]} == set(paths)


def test_a_circuit_without_edges_says_so():
    drawn = scene(planted(epsilon=10), Emphasis(isolated=["block0/neuron/0"]))
    assert (drawn["edges"], drawn["note"]) == ([], "No edge is stronger than ε.")


def test_exports_read_back_whole_with_names_as_typed():
    graph = planted(heads=3)
    names = dict(zip(graph, HOSTILE, strict=False))
    for copy in (
        nx.parse_graphml(to_graphml(graph, names)),
        nx.node_link_graph(json.loads(to_json(graph, names)), edges="edges"),
    ):
        assert nx.get_node_attributes(copy, "name") == names
        assert dict(copy.edges.items()) == dict(graph.edges.items())
        assert dict(copy.nodes(data="status")) == dict(graph.nodes(data="status"))
        assert copy.graph["second"] == "sketch"
    assert not nx.get_node_attributes(graph, "name")
