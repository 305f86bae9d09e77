"""One circuit as a labelled adjacency matrix, the form that graph libraries take."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.circuit import Circuits
from cas_core.circuits.layers import links
from cas_core.kernels.pairs import Matrix


class Adjacency(NamedTuple):
    labels: NDArray[np.int64]  # [n], rising: a number for each unit and the sign of its Δ
    effects: Matrix  # [n]
    weights: Matrix  # [n, n]


def adjacency(circuits: Circuits, index: int) -> Adjacency:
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
