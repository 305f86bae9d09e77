"""The treelet's five default shapes for many classes at once, as matrix products.

A match is e⁺·e'⁺ + e⁻·e'⁻. So with a unit's edges spread over one column for each neighbour and
sign, one product over the classes that keep the unit gives its summed matches for all their pairs.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.circuit import Circuits
from cas_core.circuits.layers import links
from cas_core.kernels.pairs import Matrix, Progress

# A fan's sum is half of (Σm)² − Σm². Where it is a smaller share of Σm² than this, float32 leaves
# too few of its digits.
_SMALLEST_FAN_SHARE = 1e-2


def gram_sums(first: Circuits, second: Circuits, progress: Progress) -> Matrix:
    """[5, c, c']: node, edge, fan-out, chain and fan-in, for normalised circuits."""
    sums = np.zeros((6, len(first) * len(second)))
    node, edge, fan_out, chain, fan_in, squares = sums
    for depth, layer in enumerate(first.layers):
        node += (_spread_nodes(first, depth) @ _spread_nodes(second, depth).T).ravel()
        stars = zip(_stars(first, depth), _stars(second, depth), strict=True)
        for unit, ((rows, ours), (columns, theirs)) in enumerate(stars):
            cells = (rows[:, None] * len(second) + columns).ravel()
            summed = {side: _products(ours[side], theirs[side]) for side in ours}
            if "in" in summed:
                np.add.at(fan_in, cells, summed["in"] ** 2)
            if "out" in summed:
                np.add.at(edge, cells, summed["out"])
                np.add.at(fan_out, cells, summed["out"] ** 2)
                np.add.at(squares, cells, _products(ours["out"] ** 2, theirs["out"] ** 2))
            if len(summed) == 2:
                np.add.at(chain, cells, summed["in"] * summed["out"])
            progress((depth + (unit + 1) / layer.width) / len(first.layers))
    for fans in (fan_out, fan_in):
        fans[:] = np.maximum(fans - squares, 0) / 2
    return sums[:5].reshape(5, len(first), len(second))


def loses_digits(circuits: Circuits, own: Matrix) -> NDArray[np.bool_]:
    """The circuits, with these sums against themselves, whose fans `gram_sums` cannot resolve."""
    fans = own[[2, 4]]
    # A normalised link's matches sum to 1, so their Σm² is at most the largest of them.
    squares = np.zeros(len(circuits))
    for weights in circuits.weights:
        squares += np.maximum(weights.max(axis=(1, 2)), -weights.min(axis=(1, 2))) ** 2
    return ((fans > 0) & (fans < _SMALLEST_FAN_SHARE * squares)).any(axis=0)


def _stars(circuits: Circuits, depth: int) -> Iterator[tuple[NDArray, dict[str, NDArray]]]:
    """For each unit of a layer: the classes that keep it, and their edges in and out, spread."""
    sides = {}
    for (source, target), weights in zip(links(circuits.layers), circuits.weights, strict=True):
        if source == depth:
            sides["out"] = weights, target
        if target == depth:
            sides["in"] = np.ascontiguousarray(weights.mT), source
    units = circuits.units[depth]
    order = np.argsort(units, axis=None, kind="stable")
    ends = np.bincount(units.ravel(), minlength=circuits.layers[depth].width).cumsum()
    for places in np.split(order, ends[:-1]):
        classes, slots = np.divmod(places, units.shape[1])
        spread = {
            side: _spread(
                weights[classes, slots], circuits.units[far][classes], circuits.layers[far].width
            )
            for side, (weights, far) in sides.items()
        }
        yield classes, spread


def _spread_nodes(circuits: Circuits, depth: int) -> NDArray:
    return _spread(circuits.effects[depth], circuits.units[depth], circuits.layers[depth].width)


def _spread(values: NDArray, units: NDArray, width: int) -> NDArray:
    """[n, 2 · width]: each value's size, in the column of its unit and sign."""
    spread = np.zeros(len(values) * 2 * width, np.float32)
    spread[2 * width * np.arange(len(values))[:, None] + (2 * units + (values < 0))] = abs(values)
    return spread.reshape(len(values), 2 * width)


def _products(ours: NDArray, theirs: NDArray) -> Matrix:
    return (ours @ theirs.T).astype(np.float64).ravel()
