"""What holds for every kernel."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cas_core.circuits.kernels.matching import Pairs
from cas_core.circuits.kernels.registry import estimated_seconds, similarity, similarity_among
from cas_core.errors import CasError, Undefined
from cas_core.settings.measurements import KERNELS
from cas_core.study.effects import concatenated, links, prune
from tests.support.circuits import HEADS_AND_NEURONS, NEURONS, random_circuits
from tests.support.tables import synthetic_table


@pytest.fixture(params=KERNELS)
def kernel(request):
    return request.param


def circuits_of(seed, heads=0):
    """Every unit is kept, so that two seeds differ in values alone."""
    return prune(synthetic_table(2, (12, 12, 12), seed=seed, heads=heads), 12, 0)


@pytest.mark.parametrize("layers", [NEURONS, HEADS_AND_NEURONS, NEURONS[:1]])
@pytest.mark.parametrize("density", [0, 0.2, 1])
def test_symmetric_in_range_and_one_on_itself(kernel, layers, density):
    first = random_circuits(3, 1, layers, 4, density)
    second = random_circuits(2, 2, layers, 3, density)
    matrix = similarity(kernel, first, second)
    assert matrix.shape == (3, 2)
    assert matrix.dtype == np.float64
    assert 0 <= matrix.min() < matrix.max() < 1
    assert_allclose(similarity(kernel, second, first), matrix.T, atol=1e-6)
    assert_allclose(similarity(kernel, first, first).diagonal(), 1, atol=1e-6)


def test_some_pairs_alone_are_those_cells_of_the_matrix(kernel):
    first, second = random_circuits(3, 3), random_circuits(3, 4)
    rows, columns = np.array([0, 2, 2]), np.array([1, 0, 2])
    assert_allclose(
        similarity_among(kernel, concatenated([first, second]), Pairs(rows, columns + 3)),
        similarity(kernel, first, second)[rows, columns],
        atol=1e-6,
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_empty_circuit_is_like_nothing(kernel):
    circuits = prune(synthetic_table(2, (5, 5, 5), images=[16, 0]), 4, 0)
    assert_allclose(similarity(kernel, circuits, circuits), [[1, 0], [0, 0]], atol=1e-6)
    assert similarity(kernel, circuits.select([1]), circuits.select([1])).tolist() == [[0]]
    assert similarity(kernel, circuits.select([]), circuits).shape == (0, 2)


def test_falls_when_only_the_edges_change(kernel):
    circuits = circuits_of(0)
    flipped = tuple(-weights for weights in circuits.weights)
    for weights in (circuits_of(1).weights, flipped):
        changed = replace(circuits, weights=weights)
        assert similarity(kernel, circuits, changed).diagonal().max() < 0.8


@pytest.mark.parametrize(("heads", "layer"), [(0, 0), (0, 1), (0, 2), (12, 2), (12, 3)])
def test_falls_when_only_one_layer_changes(kernel, heads, layer):
    circuits = circuits_of(0, heads)
    units = list(circuits.units)
    units[layer] = np.roll(units[layer], 5, axis=1)
    changed = replace(circuits, units=tuple(units))
    assert similarity(kernel, circuits, changed).diagonal().max() < (0.95 if heads else 0.9)


def test_ignores_each_sites_scale_and_the_order_of_slots(kernel):
    first, second = random_circuits(2, 5), random_circuits(2, 6)
    scales = np.float32([2.0**-40, 1, 2.0**40])
    restated = replace(
        first,
        units=tuple(units[:, ::-1] for units in first.units),
        effects=tuple(x[:, ::-1] * scale for x, scale in zip(first.effects, scales, strict=True)),
        weights=tuple(
            x[:, ::-1, ::-1] * scales[u]
            for x, (u, _) in zip(first.weights, links(first.layers), strict=True)
        ),
    )
    assert_allclose(
        similarity(kernel, restated, second), similarity(kernel, first, second), atol=1e-5
    )


def test_progress_rises_to_one_and_can_cancel(kernel):
    circuits, shares = random_circuits(3, 7), []
    similarity(kernel, circuits, circuits, shares.append)
    assert shares == sorted(shares)
    assert shares[-1] == 1

    def cancel(share):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        similarity(kernel, circuits, circuits, cancel)


def test_more_classes_cost_more(kernel):
    few, many = random_circuits(2, 0), random_circuits(20, 0)
    assert 0 < estimated_seconds(kernel, few, few) < estimated_seconds(kernel, many, many)


def test_other_learners_and_unknown_kernels_are_refused():
    circuits = random_circuits(2, 0)
    with pytest.raises(Undefined, match="one model"):
        similarity("treelet", circuits, random_circuits(2, 0, HEADS_AND_NEURONS))
    with pytest.raises(CasError, match="Did you mean 'treelet'"):
        similarity("trelet", circuits, circuits)


def test_no_kernel_imports_torch_and_the_default_needs_only_numpy(pytestconfig):
    script = """
import os, sys
os.environ.pop("POT_BACKEND_DISABLE_PYTORCH", None)
from cas_core.circuits.kernels.registry import KERNELS, similarity
from tests.support.circuits import random_circuits
circuits = random_circuits(1, 0)
similarity("treelet", circuits, circuits)
assert not {"ot", "grakel", "scipy"} & set(sys.modules)
for kernel in KERNELS:
    similarity(kernel, circuits, circuits)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=pytestconfig.rootpath)
