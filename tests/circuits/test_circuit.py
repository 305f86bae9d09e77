from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cas_core.errors import CasError, Undefined
from cas_core.study import effects as blocks
from cas_core.study.effects import Unit, links, parse_unit, prune, unit_id
from tests.support.circuits import HEADS_AND_NEURONS
from tests.support.tables import synthetic_table


@pytest.fixture
def table():
    return synthetic_table(5, (17, 13, 19), k_max=11, heads=3, images=[9, 16, 3, 10, 5])


@pytest.mark.parametrize("groups", [None, [2, 0], [1, 1, 0]])
def test_equals_pruning_one_class_at_a_time(table, groups, monkeypatch):
    monkeypatch.setattr(blocks, "_BATCH_VALUES", 1000)  # several batches, the last one short
    k, epsilon = 7, 1e-4
    circuits = prune(table, k, epsilon, groups)
    chosen = groups or [0, 1, 2, 3]
    for index in range(5):
        images = table.counts[chosen, index]
        slots = []
        for layer, kept in enumerate(table.kept):
            mean = np.average(table.nodes[layer][chosen, index], 0, images)
            top = sorted(kept[index].tolist(), key=lambda unit: -abs(mean[unit]))[:k]
            assert circuits.units[layer][index].tolist() == top
            assert_allclose(circuits.effects[layer][index], mean[top], rtol=1e-4)
            slots.append(np.searchsorted(kept[index], top))
        for link, (u, v) in enumerate(links(table.layers)):
            mean = np.average(table.edges[link][chosen, index], 0, images)[slots[u]][:, slots[v]]
            assert_allclose(circuits.weights[link][index], mean * (abs(mean) > epsilon), rtol=1e-4)
    assert circuits.edge_counts.all()
    assert (circuits.edge_counts < prune(table, k, 0, groups).edge_counts).all()


def test_ties_go_to_the_lower_unit_and_silent_units_are_left_out():
    table = synthetic_table(1, (4, 4), groups=1)
    nodes = np.float32([[[0, -2, 2, 2]]]), np.float32([[[0, 0, 0, 1]]])
    table = replace(table, nodes=nodes, edges=(np.full((1, 1, 4, 4), 0.5, np.float32),))
    circuits = prune(table, 2, 0)
    assert circuits.units[0].tolist() == [[1, 2]]
    assert circuits.effects[0].tolist() == [[-2, 2]]
    assert (circuits.node_counts.item(), circuits.edge_counts.item()) == (3, 2)
    assert prune(table, 2, 0.5).edge_counts.item() == 0


def test_scaled_float16_edges_give_the_same_circuits(table):
    scales = [np.abs(edges).max(axis=(0, 2, 3)) for edges in table.edges]
    halved = [(e / s[:, None, None]).astype("f2") for e, s in zip(table.edges, scales, strict=True)]
    small = prune(replace(table, edges=tuple(halved), edge_scales=tuple(scales)), 5, 0)
    for found, expected in zip(small.weights, prune(table, 5, 0).weights, strict=True):
        assert found.dtype == np.float32
        assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_a_class_without_images_in_the_groups_has_an_empty_circuit(table):
    circuits = prune(table, 5, 0, [3])
    assert (circuits.node_counts == 0).tolist() == [False, False, True, False, False]
    assert circuits.edge_counts[2] == 0


def test_k_beyond_what_was_measured_is_never_clipped(table):
    with pytest.raises(Undefined, match="K = 12 is beyond the 11 units"):
        prune(table, 12, 0)
    whole = synthetic_table(2, (3, 5), k_max=5)
    assert prune(whole, 100, 0).node_counts.tolist() == [8, 8]


def test_edges_join_successive_layers_of_one_kind():
    assert links(HEADS_AND_NEURONS) == [(0, 1), (1, 3), (2, 4), (3, 5), (4, 6)]
    assert unit_id(HEADS_AND_NEURONS, Unit(3, 2)) == "b/head/2"


def test_a_name_leads_back_to_its_unit():
    assert parse_unit(HEADS_AND_NEURONS, "b/neuron/4") == Unit(4, 4)
    for name in ("b/neuron/5", "b/neuron/-1", "b/channel/0", ""):
        with pytest.raises(CasError, match="no unit"):
            parse_unit(HEADS_AND_NEURONS, name)
