import json
from itertools import pairwise
from math import hypot
from statistics import geometric_mean

import networkx as nx
import numpy as np
import pytest

from cas_core.circuits.graph import circuit_graph, diff, isolate, strongest_paths
from cas_core.study.effects import Circuits
from tests.support.circuits import HEADS_AND_NEURONS, NEURONS, random_circuits

TWO = Circuits(
    NEURONS[:2],
    (np.int32([[5, 1], [5, 2]]), np.int32([[3, 0], [3, 4]])),
    (np.float32([[2, 1], [-3, 1]]), np.float32([[4, 0], [1, 0]])),
    (np.float32([[[0.5, 0], [-1, 0]], [[0.25, 0], [2, 0]]]),),
)


def whole_paths(graph):
    ends = [unit for unit in graph if graph.pred[unit] and not graph.succ[unit]]
    starts = [unit for unit in graph if not graph.pred[unit]]
    return [tuple(path) for start in starts for path in nx.all_simple_paths(graph, start, ends)]


def strength(graph, path):
    def layer_of(unit):
        return [
            other for other in graph if graph.nodes[other]["layer"] == graph.nodes[unit]["layer"]
        ]

    effects = dict(graph.nodes(data="effect"))
    shares = [effects[path[-1]] / hypot(*map(effects.get, layer_of(path[-1])))]
    for u, v in pairwise(path):
        link = [weight for *_, weight in graph.out_edges(layer_of(u), data="weight")]
        shares.append(graph[u][v]["weight"] / hypot(*link))
    return geometric_mean(map(abs, shares))


def test_a_graph_holds_the_circuit_without_its_empty_slots():
    graph = circuit_graph(TWO, 0)
    assert list(graph) == ["a/neuron/5", "a/neuron/1", "b/neuron/3"]
    assert graph.nodes["b/neuron/3"] == {
        "site": "b",
        "kind": "neuron",
        "layer": 1,
        "number": 3,
        "effect": 4,
    }
    assert list(graph.edges(data="weight")) == [
        ("a/neuron/5", "b/neuron/3", 0.5),
        ("a/neuron/1", "b/neuron/3", -1),
    ]


def test_a_diff_names_each_fate_and_leaves_its_inputs_alone():
    first, second = circuit_graph(TWO, 0), circuit_graph(TWO, 1)
    both = diff(first, second)
    assert dict(both.nodes(data="status")) == {
        "a/neuron/5": "flipped",
        "a/neuron/1": "lost",
        "a/neuron/2": "gained",
        "b/neuron/3": "shared",
    }
    assert [status for *_, status in both.edges(data="status")] == ["shared", "lost", "gained"]
    flipped = both.nodes["a/neuron/5"]
    assert (flipped["first"], flipped["second"], flipped["effect"]) == (2, -3, -3)
    assert nx.utils.graphs_equal(first, circuit_graph(TWO, 0))
    assert nx.utils.graphs_equal(second, circuit_graph(TWO, 1))


def test_graphs_survive_graphml_and_json():
    both = diff(circuit_graph(TWO, 0), circuit_graph(TWO, 1))
    from_graphml = nx.parse_graphml("\n".join(nx.generate_graphml(both)))
    from_json = nx.node_link_graph(json.loads(json.dumps(nx.node_link_data(both))))
    for copy in (from_graphml, from_json):
        assert (dict(copy.nodes), dict(copy.edges)) == (dict(both.nodes), dict(both.edges))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("pinned", [0, 1, 3])
def test_paths_and_isolation_equal_enumeration(seed, pinned):
    graph = circuit_graph(random_circuits(1, seed, HEADS_AND_NEURONS, density=0.55), 0)
    joined = [unit for unit in graph if graph.degree[unit]]
    through = set(np.random.default_rng(seed).choice(joined, pinned, replace=False).tolist())
    paths = [path for path in whole_paths(graph) if not through or through & set(path)]

    expected = sorted(paths, key=lambda path: -strength(graph, path))[:3]
    found = strongest_paths(graph, 3, through)
    assert [path.units for path in found] == expected
    assert [path.strength for path in found] == pytest.approx(
        [strength(graph, p) for p in expected]
    )

    isolated = isolate(graph, through or joined)
    assert set(isolated.edges) == {edge for path in paths for edge in pairwise(path)}
    assert set(isolated) == {unit for path in paths for unit in path}


def test_no_edges_or_an_absent_unit_give_no_paths():
    assert strongest_paths(circuit_graph(random_circuits(1, 0, density=0), 0)) == []
    graph = circuit_graph(TWO, 0)
    assert strongest_paths(graph, through={"gone"}) == []
    assert len(isolate(graph, ["gone"])) == 0
