"""The random-walk kernel: directed walks that two circuits share, one shape for each length.

A walk weighs the match of its first node times those of its edges. Circuits are acyclic and their
labels unique, so one sweep from the input onwards sums every walk.
"""

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.kernels.matching import (
    Matches,
    Pairs,
    Progress,
    compare,
    normalised,
    seconds_by_pair,
)
from cas_core.metrics import Matrix
from cas_core.study.effects import Circuits, links


def similarity(first: Circuits, second: Circuits, pairs: Pairs, progress: Progress) -> Matrix:
    """Return each pair's κ from k_l(G, H) = Σ over walks u₀ → … → u_l of m(u₀) Π m(u_i → u_i+1).

    m is the match, and `matching.combine` adds the lengths l. After Gärtner, Flach and Wrobel
    (2003); the weights, and counting each length alike, are ours.
    """
    return compare(walk_sums, normalised(first), normalised(second), pairs, progress)


def estimated_seconds(first: Circuits, second: Circuits) -> float:
    """Return roughly how long `similarity` takes on every pair."""
    return 0.6 * seconds_by_pair(first, second)


def walk_sums(matches: Matches) -> NDArray:
    """Return the summed weight [lengths, n] of the walks of 0, 1, … edges."""
    ending_at = [nodes[:, None] for nodes in matches.nodes]  # one [n, lengths, K] a layer
    for (source, target), edges in zip(links(matches.layers), matches.edges, strict=True):
        ending_at[target] = np.concatenate([ending_at[target], ending_at[source] @ edges], axis=1)
    sums = np.zeros((max(walks.shape[1] for walks in ending_at), len(ending_at[0])))
    for walks in ending_at:
        sums[: walks.shape[1]] += walks.sum(axis=2).T
    return sums
