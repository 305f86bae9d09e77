from collections import defaultdict

import pytest
from numpy.testing import assert_allclose

from cas_core.circuits.kernels.registry import similarity
from cas_core.study import effects as blocks
from tests.support.circuits import (
    HEADS_AND_NEURONS,
    NEURONS,
    grakel_walks,
    matches,
    plain_similarity,
    positive_circuits,
    random_circuits,
)


def enumerated_walks(g, h):
    sums, edges = defaultdict(float), matches(g[1], h[1])

    def walk(node, weight, length):
        sums[length] += weight
        for (source, target), match in edges.items():
            if source == node:
                walk(target, weight * match, length + 1)

    for node, match in matches(g[0], h[0]).items():
        walk(node, match, 0)
    return sums


@pytest.mark.parametrize("layers", [NEURONS, HEADS_AND_NEURONS])
@pytest.mark.parametrize("density", [0.1, 0.9])
def test_equals_enumeration(layers, density, monkeypatch):
    monkeypatch.setattr(blocks, "_BATCH_VALUES", 130)  # several batches, the last one short
    first, second = (random_circuits(n, n, layers, density=density) for n in (5, 3))
    expected = plain_similarity(enumerated_walks, first, second)
    assert_allclose(similarity("random_walk", first, second), expected, atol=1e-6)


def test_equals_grakel():
    first, second = positive_circuits(3, 1), positive_circuits(2, 2)
    expected = plain_similarity(grakel_walks, first, second)
    assert_allclose(similarity("random_walk", first, second), expected, atol=1e-6)
