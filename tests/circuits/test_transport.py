import numpy as np
import pytest
from scipy.optimize import linprog

from cas_core.circuits.kernels.registry import similarity
from tests.support.circuits import HEADS_AND_NEURONS, NEURONS, plain, random_circuits


def space(nodes, edges):
    mass = np.abs(list(nodes.values()))
    mass /= mass.sum()
    structure = np.array([[edges.get((u, v), 0) for v in nodes] for u in nodes])
    return mass, structure * np.sqrt(0.5 / np.sum(np.outer(mass, mass) * structure**2))


def frank_wolfe(g, h):
    """The distance, from the whole four-index loss and a general linear-programme solver."""
    (p, a), (q, b) = space(*g), space(*h)
    same = np.array([[u == v and g[0][u] * h[0][v] > 0 for v in h[0]] for u in g[0]])
    loss = ((a[:, None, :, None] - b[None, :, None, :]) ** 2).reshape(same.size, same.size)
    linear, quadratic = (1 - same.ravel()) / 2, (loss + loss.T) / 4
    margins = np.r_[np.kron(np.eye(len(p)), np.ones(len(q))), np.tile(np.eye(len(q)), len(p))]

    plan = np.minimum.outer(p, q) * same
    plan = (plan + np.outer(p - plan.sum(1), q - plan.sum(0)) / (1 - plan.sum())).ravel()
    for _ in range(100):
        gradient = linear + 2 * quadratic @ plan
        step = linprog(gradient, A_eq=margins, b_eq=np.r_[p, q]).x - plan
        slope, curvature = gradient @ step, step @ quadratic @ step
        if slope > -1e-9:
            break
        plan += step * (min(1, -slope / (2 * curvature)) if curvature > 0 else 1)
    return linear @ plan + plan @ quadratic @ plan


@pytest.mark.parametrize("layers", [NEURONS, HEADS_AND_NEURONS])
@pytest.mark.parametrize("seed", range(4))
def test_equals_a_plain_solver(layers, seed):
    circuits = random_circuits(2, seed, layers, k=3, density=1, filled=1)
    expected = 1 - frank_wolfe(plain(circuits, 0), plain(circuits, 1))
    found = similarity("transport", circuits.select([0]), circuits.select([1])).item()
    assert found == pytest.approx(expected, abs=1e-4)


def test_without_edges_it_is_half_plus_half_the_shared_mass():
    circuits = random_circuits(2, 0, density=0)
    ours, theirs = (plain(circuits, i)[0] for i in (0, 1))
    totals = [sum(map(abs, nodes.values())) for nodes in (ours, theirs)]
    shared = sum(
        min(abs(ours[u]) / totals[0], abs(theirs[u]) / totals[1])
        for u in ours
        if ours[u] * theirs.get(u, 0) > 0
    )
    assert similarity("transport", circuits, circuits)[0, 1] == pytest.approx((1 + shared) / 2)
