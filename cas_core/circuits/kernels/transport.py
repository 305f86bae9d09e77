"""The optimal-transport kernel: κ = max(0, 1 − the fused Gromov-Wasserstein distance).

    distance = min over couplings T of  ½ Σ T_ij C_ij  +  ½ Σ T_ij T_kl (A_ik − B_jl)²

Mass is proportional to |Δ|; C is 0 for one unit with one sign and 1 otherwise; A and B are the
signed edges, scaled so that Σ p_i p_k A_ik² = ½. The problem is not convex, so this is the local
minimum that is reached from leaving shared mass where it is.
"""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.kernels.matching import Adjacency, Pairs, Progress, adjacency, normalised
from cas_core.metrics import Matrix
from cas_core.study.effects import Circuits

os.environ["POT_BACKEND_DISABLE_PYTORCH"] = "1"  # before POT is imported, or it imports torch
from ot.gromov import fused_gromov_wasserstein

_STRUCTURE_SHARE = 0.5
_TOLERANCE = 1e-6


class _Space(NamedTuple):
    labels: NDArray[np.int64]
    mass: Matrix
    structure: Matrix


def similarity(first: Circuits, second: Circuits, pairs: Pairs, progress: Progress) -> Matrix:
    """Return each pair's κ, for circuits of n and m units with masses p [n] and q [m].

    T [n, m] has the marginals p and q; C is [n, m], A [n, n] and B [m, m]. The distance is that of
    Vayer et al. (2019), solved by POT; the masses, costs and scaling are ours.
    """
    first, second = normalised(first), normalised(second)
    values = np.zeros(pairs.size)
    for done, (i, j) in enumerate(zip(pairs.rows, pairs.columns, strict=True)):
        spaces = _space(adjacency(first, i)), _space(adjacency(second, j))
        if all(len(space.mass) for space in spaces):
            # The solver breaks ties by position: a fixed order of the two keeps κ symmetric.
            ordered = sorted(spaces, key=lambda space: [part.tobytes() for part in space])
            values[done] = 1 - _distance(*ordered)
        progress((done + 1) / pairs.size)
    return values.clip(0, 1)


def estimated_seconds(first: Circuits, second: Circuits) -> float:
    """Return roughly how long `similarity` takes on every pair."""
    nodes = np.outer(first.node_counts, second.node_counts)
    return float(np.sum(1e-3 + 4e-2 * (nodes / 90**2) ** 1.2))


def _space(graph: Adjacency) -> _Space:
    mass = np.abs(graph.effects) / np.abs(graph.effects).sum()
    energy = mass @ graph.weights**2 @ mass
    return _Space(graph.labels, mass, graph.weights / np.sqrt(2 * energy or 1))


def _distance(ours: _Space, theirs: _Space) -> float:
    same = ours.labels[:, None] == theirs.labels
    start = np.minimum.outer(ours.mass, theirs.mass) * same
    sent, received = ours.mass - start.sum(axis=1), theirs.mass - start.sum(axis=0)
    if sent.any():
        start += np.outer(sent, received) / sent.sum()
    _, log = fused_gromov_wasserstein(
        1.0 - same,
        ours.structure,
        theirs.structure,
        ours.mass,
        theirs.mass,
        symmetric=False,
        alpha=_STRUCTURE_SHARE,
        G0=start,
        log=True,
        tol_rel=_TOLERANCE,
        tol_abs=_TOLERANCE,
    )
    return float(log["fgw_dist"])
