from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cas_core.circuits.kernels import treelet
from cas_core.circuits.kernels.matching import all_pairs
from cas_core.errors import CasError
from cas_core.study.effects import Circuits
from tests.support.circuits import (
    HEADS_AND_NEURONS,
    NEURONS,
    enumerated_stars,
    plain_similarity,
    random_circuits,
)


def matrix(first, second, **options):
    pairs = all_pairs(len(first), len(second))
    return treelet.similarity(first, second, pairs, **options).reshape(len(first), len(second))


@pytest.fixture(params=[0, np.inf], ids=["by unit", "by pair"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(treelet, "_seconds_by_unit", lambda *circuits: request.param)


@pytest.mark.parametrize("layers", [NEURONS, HEADS_AND_NEURONS, NEURONS[:2], NEURONS[:1]])
@pytest.mark.parametrize("density", [0.05, 0.2, 0.6, 1])
def test_equals_enumeration(either_way, layers, density):
    first = random_circuits(7, 1, layers, 4, density)
    second = random_circuits(5, 2, layers, 3, density)
    expected = plain_similarity(enumerated_stars, first, second)
    assert_allclose(matrix(first, second), expected, atol=1e-5)


@pytest.mark.parametrize("size", range(6))
def test_every_size_equals_enumeration(size):
    first, second = (random_circuits(3, seed, k=5, density=0.9) for seed in (3, 4))
    expected = plain_similarity(partial(enumerated_stars, size=size), first, second)
    assert_allclose(matrix(first, second, size=size), expected, atol=1e-12 if size > 2 else 1e-6)


def test_fans_survive_edges_of_very_different_size(either_way):
    circuits = random_circuits(12, 5, density=0.4)
    rng = np.random.default_rng(0)
    spread = [w * np.float32(10.0 ** rng.uniform(-6, 0, w.shape)) for w in circuits.weights]
    circuits = replace(circuits, weights=tuple(spread))
    expected = plain_similarity(enumerated_stars, circuits, circuits)
    assert_allclose(matrix(circuits, circuits), expected, atol=1e-4)


def test_by_hand(either_way):
    """Both have three nodes; the first has the fan u→{v, w} and the second only u→v."""
    circuits = Circuits(
        NEURONS[:2],
        (np.int32([[0], [0]]), np.int32([[1, 2], [1, 2]])),
        (np.float32([[2], [7]]), np.float32([[3, 4], [3, -4]])),
        (np.float32([[[3, 4]], [[9, 0]]]),),
    )
    node, edge = (1 + 0.36) / 2, 0.6
    assert matrix(circuits, circuits)[0, 1] == pytest.approx((node + edge) / np.sqrt(3 * 2))
    node, edge = (1 + 0.5) / 2, np.sqrt(0.5)
    unweighted = matrix(circuits, circuits, weighted=False)
    assert unweighted[0, 1] == pytest.approx((node + edge) / np.sqrt(3 * 2))


def test_a_size_beyond_five_is_refused():
    circuits = random_circuits(1, 0)
    with pytest.raises(CasError, match="0 to 5 edges"):
        matrix(circuits, circuits, size=6)
