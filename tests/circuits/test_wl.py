from math import sqrt

import pytest
from numpy.testing import assert_allclose

from cas_core.circuits.kernels import wl
from cas_core.circuits.kernels.registry import similarity
from tests.support.circuits import HEADS_AND_NEURONS, NEURONS, plain, random_circuits


def subtrees(nodes, edges):
    """For each unit and sign of edge: where following the strongest 0, 1 and 2 times leads."""
    found = set()
    for sign in (1, -1):
        for start in nodes:
            trail = [start]
            for depth in range(3):
                found.add((sign, depth, *((node, nodes[node] > 0) for node in trail)))
                touching = [edge for edge in edges if trail[-1] in edge and sign * edges[edge] > 0]
                if touching:
                    source, target = max(touching, key=lambda edge: abs(edges[edge]))
                    trail.append(source if target == trail[-1] else target)
    return found


@pytest.mark.parametrize("layers", [NEURONS, HEADS_AND_NEURONS])
@pytest.mark.parametrize("density", [0, 0.5, 1])
def test_equals_a_count_of_shared_subtrees(layers, density, monkeypatch):
    monkeypatch.setattr(wl, "_BLOCK", 2)
    first, second = (random_circuits(n, n, layers, density=density) for n in (5, 3))
    rows, columns = ([subtrees(*plain(x, i)) for i in range(len(x))] for x in (first, second))
    expected = [[len(g & h) / sqrt(len(g) * len(h)) for h in columns] for g in rows]
    assert_allclose(similarity("wl", first, second), expected)
