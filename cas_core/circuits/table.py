"""The effect table: all that extraction measures for one model on one image set."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.layers import Layer
from cas_core.errors import Undefined


class BeyondTable(Undefined):
    """K asks for more units than a table holds. Whether more can be measured, its study knows."""


@dataclass(frozen=True, eq=False)
class EffectTable:
    """Mean effects by class, for a few disjoint groups of each class's images.

    With G groups, c classes and m = min(k_max, width) kept units in a layer:

    - `counts` [G, c]: the images behind each mean. Where it is 0 the effects are 0.
    - `nodes`, one [G, c, width] a layer: Δ of every unit.
    - `kept`, one [c, m] a layer: the units of largest |Δ| over all groups, in rising order of
      index. Circuits are cut from these alone.
    - `exact`, one [c, width] a layer: true where Δ comes from an ablation, false where it is a
      first-order estimate.
    - `edges`, one [G, c, m, m'] for each of `links(layers)`: w(u→v) between kept units, with u
      along the rows. Multiply by `edge_scales`, one [c] a link, which lets edges be float16.
    """

    layers: tuple[Layer, ...]
    counts: NDArray[np.int64]
    nodes: tuple[NDArray[np.float32], ...]
    kept: tuple[NDArray[np.int32], ...]
    exact: tuple[NDArray[np.bool_], ...]
    edges: tuple[NDArray[np.floating], ...]
    edge_scales: tuple[NDArray[np.float32], ...]

    @property
    def k_max(self) -> int | None:
        """The largest K that can be cut, or None where every layer is stored whole."""
        partial = [
            kept.shape[1]
            for layer, kept in zip(self.layers, self.kept, strict=True)
            if kept.shape[1] < layer.width
        ]
        return min(partial, default=None)


@dataclass(frozen=True, eq=False)
class Activations:
    """What a model computed on each of the n images behind an effect table.

    - `features` [n, d]: the pooled features that the head reads.
    - `units`, one [n, width] a layer: a_v, each unit's activation as edges measure it.
    """

    features: NDArray[np.floating]
    units: tuple[NDArray[np.floating], ...]
