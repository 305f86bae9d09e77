"""The Weisfeiler-Lehman subtree kernel, on each unit's strongest edges.

Circuits are nearly complete, so whole neighbourhoods would never match, and GraKeL knows no
negative edge. So each unit appears twice: once pointing at the far end of its strongest positive
edge, in or out, and once at that of its strongest negative edge.
"""

import numpy as np
from grakel.kernels import WeisfeilerLehman

from cas_core.circuits.kernels.matching import Adjacency, Pairs, Progress, adjacency, normalised
from cas_core.metrics import Matrix
from cas_core.study.effects import Circuits

_ROUNDS = 2
# GraKeL takes this many circuits of each set at once, which bounds memory and the wait to cancel.
_BLOCK = 48

_Graph = tuple[dict[int, dict[int, float]], dict[int, int]]  # neighbours and labels, by node


def similarity(first: Circuits, second: Circuits, pairs: Pairs, progress: Progress) -> Matrix:
    """Return each pair's κ(G, H) = ⟨φ_G, φ_H⟩ / (‖φ_G‖ ‖φ_H‖).

    φ counts a graph's labels over rounds 0 to 2. A label starts as the unit and its sign, and each
    round joins it with its neighbours' (Shervashidze et al., 2011), as GraKeL computes.
    """
    first, second = normalised(first), normalised(second)
    values = np.zeros(pairs.size)
    filled = (first.node_counts[pairs.rows] > 0) & (second.node_counts[pairs.columns] > 0)
    block_of = pairs.rows // _BLOCK * len(second) + pairs.columns // _BLOCK
    blocks = np.unique(block_of[filled])
    for done, block in enumerate(blocks):
        wanted = filled & (block_of == block)
        rows, i = np.unique(pairs.rows[wanted], return_inverse=True)
        columns, j = np.unique(pairs.columns[wanted], return_inverse=True)
        graphs = [_strongest_edges(adjacency(first, row)) for row in rows]
        graphs += [_strongest_edges(adjacency(second, column)) for column in columns]
        gram = WeisfeilerLehman(n_iter=_ROUNDS, normalize=True).fit_transform(graphs)
        values[wanted] = gram[i, len(rows) + j]
        progress((done + 1) / len(blocks))
    return values.clip(0, 1)


def estimated_seconds(first: Circuits, second: Circuits) -> float:
    """Return roughly how long `similarity` takes on every pair."""
    nodes = first.node_counts.sum() * np.ceil(len(second) / _BLOCK)
    nodes += second.node_counts.sum() * np.ceil(len(first) / _BLOCK)
    return float(5e-5 * nodes)


def _strongest_edges(graph: Adjacency) -> _Graph:
    undirected = graph.weights + graph.weights.T
    neighbours = {}
    for copy, weights in enumerate((undirected, -undirected)):
        names = (2 * graph.labels + copy).tolist()
        ends, joined = weights.argmax(axis=1).tolist(), (weights.max(axis=1) > 0).tolist()
        for name, end, has_edge in zip(names, ends, joined, strict=True):
            neighbours[name] = {names[end]: 1.0} if has_edge else {}
    return neighbours, {name: name for name in neighbours}
