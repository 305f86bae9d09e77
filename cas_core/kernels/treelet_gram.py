"""The treelet's five default shapes for many classes at once, as matrix products.

A match is |e| |e'| where the signs agree. So with the sizes of a unit's edges spread over one
column for each neighbour and sign, a product over the classes that keep the unit gives its summed
matches for all of their pairs. Fans are then half of (Σm)² − Σm².
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.blocks import batches
from cas_core.circuits.circuit import Circuits
from cas_core.circuits.layers import links
from cas_core.kernels.pairs import Matrix, Progress

# Where the fans' sum is a smaller share than this of Σm², float32 leaves too few of its digits.
_SMALLEST_SHARE = 1e-2


def gram_sums(first: Circuits, second: Circuits, progress: Progress) -> Matrix:
    """[5, c, c']: k_s for node, edge, fan-out, chain and fan-in, of normalised circuits.

    With I_u and O_u the summed matches m into and out of unit u, the last four are Σ O_u,
    (Σ O_u² − Σ m²) / 2, Σ I_u O_u and (Σ I_u² − Σ m²) / 2.
    """
    sums = np.zeros((6, len(first) * len(second)), np.float32)
    node, edge, fan_out, chain, fan_in, squares = sums
    for depth, layer in enumerate(first.layers):
        node += _matches(
            *(_spread(x.effects[depth], x.units[depth], layer.width) for x in (first, second))
        )
        stars = zip(_stars(first, depth), _stars(second, depth), strict=True)
        for unit, ((rows, ours), (columns, theirs)) in enumerate(stars):
            cells = (rows[:, None] * len(second) + columns).ravel()
            summed = {side: _matches(ours[side], theirs[side]) for side in ours}
            if len(summed) == 2:
                np.add.at(chain, cells, summed["in"] * summed["out"])
            if "in" in summed:
                np.add.at(fan_in, cells, _square(summed["in"]))
            if "out" in summed:
                np.add.at(edge, cells, summed["out"])
                np.add.at(fan_out, cells, _square(summed["out"]))
                np.add.at(squares, cells, _matches(_square(ours["out"]), _square(theirs["out"])))
            progress((depth + (unit + 1) / layer.width) / len(first.layers))
    for fans in (fan_out, fan_in):
        fans[:] = (fans - squares) / 2
    return sums[:5].reshape(5, len(first), len(second)).astype(np.float64)


def own_gram_sums(circuits: Circuits) -> tuple[Matrix, NDArray[np.bool_]]:
    """Each circuit's five sums [5, c] against itself, and whether rounding spoils its fans."""
    sums = np.zeros((6, len(circuits)))
    node, edge, fan_out, chain, fan_in, squares = sums
    node += sum(np.vecdot(effects, effects) for effects in circuits.effects)
    has_fans = np.zeros((2, len(circuits)), bool)
    arriving: dict[int, Matrix] = {}
    for (source, target), weights in zip(links(circuits.layers), circuits.weights, strict=True):
        outs, ins = np.empty(weights.shape[:2]), np.empty(weights.shape[::2])
        for batch in batches(len(circuits), weights[0].size):
            matches = np.square(weights[batch])
            outs[batch], ins[batch] = np.einsum("cuv->cu", matches), matches.sum(axis=1)
            squares[batch] += np.vecdot(matches, matches).sum(axis=1, dtype=np.float64)
            edges = [np.count_nonzero(block) for block in matches > 0]
            has_fans[:, batch] |= [edges > np.count_nonzero(x[batch], axis=1) for x in (outs, ins)]
        edge += outs.sum(axis=1)
        fan_out += np.vecdot(outs, outs)
        fan_in += np.vecdot(ins, ins)
        if source in arriving:
            chain += np.vecdot(arriving[source], outs)
        arriving[target] = ins
    fans = (sums[[2, 4]] - squares) / 2 * has_fans
    sums[[2, 4]] = fans
    spoilt_out, spoilt_in = has_fans & (fans < _SMALLEST_SHARE * squares)
    return sums[:5], spoilt_out | spoilt_in


def _stars(circuits: Circuits, depth: int) -> Iterator[tuple[NDArray, dict[str, NDArray]]]:
    """For each unit of a layer: the classes that keep it, and their edges in and out, spread."""
    sides = {}
    for (source, target), weights in zip(links(circuits.layers), circuits.weights, strict=True):
        if source == depth:
            sides["out"] = weights.reshape(-1, weights.shape[2]), target
        if target == depth:
            sides["in"] = np.ascontiguousarray(weights.mT).reshape(-1, weights.shape[1]), source
    units = circuits.units[depth]
    order = np.argsort(units, axis=None, kind="stable")
    ends = np.bincount(units.ravel(), minlength=circuits.layers[depth].width).cumsum()
    for places in np.split(order, ends[:-1]):
        classes = places // units.shape[1]
        spread = {
            side: _spread(
                rows.take(places, 0), circuits.units[far][classes], circuits.layers[far].width
            )
            for side, (rows, far) in sides.items()
        }
        yield classes, spread


def _spread(values: NDArray, units: NDArray, width: int) -> NDArray:
    """[n, 2 · width]: the size of each value, in the column for its unit and its sign."""
    places = units + np.arange(0, len(values) * width, width, dtype=np.int32)[:, None]
    places *= 2
    places += values < 0
    spread = np.zeros((len(values), 2 * width), np.float32)
    spread.ravel()[places.astype(np.intp).ravel()] = np.abs(values).ravel()
    return spread


def _square(scratch: NDArray) -> NDArray:
    return np.square(scratch, out=scratch)


def _matches(ours: NDArray, theirs: NDArray) -> NDArray[np.float32]:
    return (ours @ theirs.T).ravel()
