"""A network with hand-set weights, in which each cue drives one chain of units."""

import numpy as np
import pytest
import torch

from cas_core.circuits.kernels.registry import similarity
from cas_core.engine.extraction.effects import extract
from cas_core.engine.extraction.knockout import logits_without, sufficiency
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.families import ConvNet
from cas_core.engine.networks.network import Network
from cas_core.errors import CasError
from cas_core.settings.measurements import Extraction
from cas_core.study.effects import Unit, prune

# Cue j excites CHAINS[j]'s unit at each site in turn, and the last one adds to READ_AS[j]'s logits.
CHAINS = ((3, 10, 21), (5, 12, 23), (7, 14, 25), (9, 16, 27), (11, 18, 29))
READ_AS = ([0], [1], [2], [0], [1, 2])
GAIN = 2.0


@pytest.fixture(scope="module")
def network():
    """Its blocks start as the identity. Site s reads channel 10 s + j and writes 10 (s + 1) + j."""
    model = ConvNet()
    for block in (model.block2, model.block3):
        block.zero_init_last()
    planted = Network(Backbone(model, "late", 32), 3, 4).requires_grad_(False)
    for weight in (*planted.taps.parameters(), *planted.head.parameters()):
        weight.zero_()
    for cue, chain in enumerate(CHAINS):
        for site, (tap, unit) in enumerate(zip(planted.taps, chain, strict=True)):
            tap.down.weight[unit, 10 * site + cue] = 1
            tap.up.weight[10 * (site + 1) + cue, unit] = GAIN
        planted.head.weight[READ_AS[cue], 30 + cue] = 1
    return planted


def showing(*cues):
    prefixed = torch.zeros(len(cues), 256, 4, 4)
    prefixed[range(len(cues)), cues] = 1
    return prefixed


def circuits(network, cues, mode="exact"):
    table, _ = extract(network, lambda k: showing(cues[k], cues[k]), 3, Extraction(mode=mode))
    return prune(table, 30, 1e-4)


@pytest.mark.parametrize("mode", ["exact", "linear", "exhaustive"])
def test_the_planted_circuit_comes_back(network, mode):
    found = circuits(network, (0, 1, 2), mode)
    assert found.node_counts.tolist() == [3, 3, 3]
    assert found.edge_counts.tolist() == [2, 2, 2]
    for k in range(3):
        assert tuple(units[k, 0] for units in found.units) == CHAINS[k]
        assert [effects[k, 0] for effects in found.effects] == pytest.approx([GAIN**3] * 3)
        assert [weights[k, 0, 0] for weights in found.weights] == pytest.approx([GAIN, GAIN**2])


def test_planted_drift_and_entanglement_land_in_their_cells(network):
    # Class 0 switches to another chain. Class 2 in the second domain uses class 1's from the first.
    matrix = similarity("treelet", circuits(network, (0, 4, 2)), circuits(network, (3, 1, 4)))
    np.testing.assert_allclose(matrix, [[0, 0, 0], [0, 0, 1], [0, 0, 0]], atol=1e-6)
    matrix = similarity("treelet", circuits(network, (0, 1, 2)), circuits(network, (3, 1, 2)))
    np.testing.assert_allclose(matrix, np.diag([0, 1, 1]), atol=1e-6)


def test_a_knock_out_silences_only_its_own_class(network):
    logits = logits_without(network, showing(0, 1, 2), [Unit(1, CHAINS[1][1])])
    np.testing.assert_allclose(logits, np.diag([GAIN**3, 0, GAIN**3]))
    assert logits_without(network, showing(0)[:0], []).shape == (0, 3)
    with pytest.raises(CasError, match="no unit 64"):
        logits_without(network, showing(0), [Unit(0, 64)])


def test_sufficiency_worked_by_hand(network):
    # With no evidence all logits are 0 and class 0 is named. One image of class 1 shows cue 2.
    batches = [(showing(0, 1, 1), np.array([0, 1, 1])), (showing(2, 2), np.array([1, 2]))]
    result = sufficiency(network, batches, circuits(network, (0, 1, 2)))
    np.testing.assert_allclose(result.full, [[1, 2 / 3, 1], [0, 0, 1 / 4]])
    np.testing.assert_allclose(result.circuit, [[1, 2 / 3, 1], [1, 0, 1 / 4]])
    np.testing.assert_allclose(result.empty, [[1, 0, 0], [1, 0, 0]])
    alone = sufficiency(network, [(showing(1), np.array([1]))], circuits(network, (0, 1, 2)))
    np.testing.assert_array_equal(alone.full, [[np.nan, 1, np.nan], [0, np.nan, 0]])
