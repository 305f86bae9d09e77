"""Matches: the arithmetic that the treelet and random-walk kernels share. It is ours.

1. `normalised` scales each layer's nodes and each link's edges to unit norm.
2. A node or edge with the values e and e′ in two circuits has the match max(0, e · e′).
3. A kernel's `Tally` sums the matches of a pair of circuits, once for each of its shapes.
4. `combine` turns the sums into κ in [0, 1].

The kernels that call a graph library take a circuit's `adjacency` instead.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cas_core.metrics import Matrix
from cas_core.study.effects import Circuits, Layer, batches, links, take_columns

Progress = Callable[[float], None]


class Pairs(NamedTuple):
    """Pair p is circuit `rows[p]` of the first set with circuit `columns[p]` of the second."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]

    @property
    def size(self) -> int:
        """The number of pairs."""
        return len(self.rows)


def all_pairs(rows: int, columns: int) -> Pairs:
    """Return the pair of every cell of a matrix, row by row."""
    return Pairs(*np.divmod(np.arange(rows * columns), columns))


def ignore_progress(share: float) -> None:
    """Do nothing, for a caller that does not watch the progress."""


class Adjacency(NamedTuple):
    """One circuit of n units as a labelled, weighted graph."""

    labels: NDArray[np.int64]  # [n], rising: a number for each unit and the sign of its Δ
    effects: Matrix  # [n]
    weights: Matrix  # [n, n]


def adjacency(circuits: Circuits, index: int) -> Adjacency:
    """Return one class's circuit as an adjacency matrix."""
    effects = np.concatenate([effects[index] for effects in circuits.effects], dtype=np.float64)
    offsets = np.cumsum([0, *(layer.width for layer in circuits.layers[:-1])])
    units = np.concatenate(
        [offset + units[index] for offset, units in zip(offsets, circuits.units, strict=True)]
    )
    starts = np.cumsum([0, *(units.shape[1] for units in circuits.units)])
    weights = np.zeros((len(units), len(units)))
    for (u, v), block in zip(links(circuits.layers), circuits.weights, strict=True):
        weights[starts[u] : starts[u + 1], starts[v] : starts[v + 1]] = block[index]
    kept = np.flatnonzero(effects)
    kept = kept[np.argsort(units[kept])]
    labels = 2 * units[kept] + (effects[kept] < 0)
    return Adjacency(labels, effects[kept], weights[kept][:, kept])


class Matches(NamedTuple):
    """The matches of n pairs of circuits: one [n, K] a layer and one [n, K, K′] a link."""

    layers: tuple[Layer, ...]
    nodes: list[NDArray]
    edges: list[NDArray]


# From the matches of n pairs to their sums [shapes, n].
Tally = Callable[[Matches], NDArray]


def compare(
    tally: Tally, first: Circuits, second: Circuits, pairs: Pairs, progress: Progress
) -> Matrix:
    """Return κ of each pair of normalised circuits, for the shapes that `tally` sums."""
    sums = _pair_sums(tally, first, second, pairs, progress)
    return combine(sums, _own_sums(tally, first), _own_sums(tally, second), pairs)


def seconds_by_pair(first: Circuits, second: Circuits) -> float:
    """Return roughly how long `compare` takes on every pair."""
    return 1e-8 * len(first) * len(second) * edge_slots(first)


def normalised(circuits: Circuits, dtype: DTypeLike = np.float32) -> Circuits:
    """Scale each layer's nodes and each link's edges to unit norm, so no site drowns the rest.

    That is Δ / ‖Δ‖ for a circuit's effects [K] in a layer, and W / ‖W‖ for a link's [K, K′]. Ours.
    """

    def unit_norm(values: NDArray) -> NDArray:
        flat = values.reshape(len(values), -1)
        norms = np.sqrt(np.einsum("ce,ce->c", flat, flat, dtype=np.float64)).astype(dtype)
        norms[norms == 0] = 1
        return (flat / norms[:, None]).reshape(values.shape)

    return replace(
        circuits,
        effects=tuple(map(unit_norm, circuits.effects)),
        weights=tuple(map(unit_norm, circuits.weights)),
    )


def signs_only(circuits: Circuits) -> Circuits:
    """Return the circuits with every value replaced by its sign."""
    return replace(
        circuits,
        effects=tuple(map(np.sign, circuits.effects)),
        weights=tuple(map(np.sign, circuits.weights)),
    )


def edge_slots(circuits: Circuits) -> int:
    """Return the number of edges that one circuit has room for."""
    return sum(weights.shape[1] * weights.shape[2] for weights in circuits.weights)


def _own_sums(tally: Tally, circuits: Circuits) -> Matrix:
    """Return the sums [shapes, c] of each circuit against itself."""
    sums = [
        tally(
            Matches(
                circuits.layers,
                [np.square(effects[batch]) for effects in circuits.effects],
                [np.square(weights[batch]) for weights in circuits.weights],
            )
        )
        for batch in batches(len(circuits), edge_slots(circuits))
    ]
    return np.concatenate(sums, axis=1, dtype=np.float64)


def _pair_sums(
    tally: Tally, first: Circuits, second: Circuits, pairs: Pairs, progress: Progress
) -> Matrix:
    """Return each pair's sums [shapes, n], with the second circuit moved into the first's slots."""
    slots = [
        _slots_by_unit(units, layer.width)
        for layer, units in zip(second.layers, second.units, strict=True)
    ]
    effects = [_with_empty_slot(values) for values in second.effects]
    weights = [_with_empty_slot(values) for values in second.weights]
    # take_columns leaves its blocks column-major, and a product is quickest in one layout.
    by_column = [np.ascontiguousarray(values.mT) for values in first.weights]
    joined = links(first.layers)

    sums = []
    for batch in batches(pairs.size, edge_slots(first)):
        i, j = pairs.rows[batch], pairs.columns[batch, None]
        at = [slot[j, units[i]] for slot, units in zip(slots, first.units, strict=True)]
        nodes = [
            _match(theirs[j, slot], ours[i])
            for ours, theirs, slot in zip(first.effects, effects, at, strict=True)
        ]
        edges = []
        for (source, target), ours, theirs in zip(joined, by_column, weights, strict=True):
            rows = theirs.reshape(-1, theirs.shape[2]).take(j * theirs.shape[1] + at[source], 0)
            edges.append(_match(take_columns(rows, at[target]), ours[i].mT))
        sums.append(tally(Matches(first.layers, nodes, edges)))
        progress(min(batch.stop / pairs.size, 1.0))
    return np.concatenate(sums, axis=1, dtype=np.float64)


def combine(sums: Matrix, first_own: Matrix, second_own: Matrix, pairs: Pairs) -> Matrix:
    """Return κ(G, H) = Σ_s k_s(G, H) / √(k_s(G, G) · k_s(H, H)) / √(n_G · n_H).

    `sums` [shapes, pairs] holds k_s(G, H), and each `own` [shapes, c] holds k_s(G, G). n_G counts
    the shapes that G has; one that either circuit lacks adds 0.
    """

    def scales(own: Matrix) -> Matrix:
        norms = np.sqrt(own * np.count_nonzero(own, axis=0))
        return np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)

    cosines = sums * scales(first_own)[:, pairs.rows] * scales(second_own)[:, pairs.columns]
    return cosines.sum(axis=0).clip(0, 1)


def _slots_by_unit(units: NDArray[np.int32], width: int) -> NDArray[np.intp]:
    """Return [c, width]: where each circuit holds each unit, and K where it does not."""
    count, k = units.shape
    slots = np.full((count, width), k)
    slots[np.arange(count)[:, None], units] = np.arange(k)
    return slots


def _with_empty_slot(values: NDArray) -> NDArray:
    padded = np.zeros((len(values), *(size + 1 for size in values.shape[1:])), values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _match(scratch: NDArray, other: NDArray) -> NDArray:
    scratch *= other
    return scratch.clip(0, np.inf, out=scratch)
