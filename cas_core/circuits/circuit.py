"""Circuits, and the pruning that cuts them from an effect table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.blocks import batches, take_columns
from cas_core.circuits.layers import Layer, UnitKind, links
from cas_core.circuits.table import BeyondTable, EffectTable


@dataclass(frozen=True, eq=False)
class Circuits:
    """The circuits of c classes, padded to a common size so that kernels take them at once.

    - `units`, one [c, K] a layer: distinct unit indices, strongest first.
    - `effects`, one [c, K] a layer: their Δ. A slot with Δ = 0 is empty.
    - `weights`, one [c, K, K'] for each of `links(layers)`: w from the row's unit to the column's,
      and 0 where there is no edge.
    """

    layers: tuple[Layer, ...]
    units: tuple[NDArray[np.int32], ...]
    effects: tuple[NDArray[np.float32], ...]
    weights: tuple[NDArray[np.float32], ...]

    def __len__(self) -> int:
        return len(self.units[0])

    def select(self, classes: Sequence[int]) -> "Circuits":
        rows = list(classes)
        return Circuits(
            self.layers,
            tuple(units[rows] for units in self.units),
            tuple(effects[rows] for effects in self.effects),
            tuple(weights[rows] for weights in self.weights),
        )

    def without(self, kind: UnitKind) -> "Circuits":
        kept = [index for index, layer in enumerate(self.layers) if layer.kind != kind]
        edges = zip(links(self.layers), self.weights, strict=True)
        return Circuits(
            tuple(self.layers[index] for index in kept),
            tuple(self.units[index] for index in kept),
            tuple(self.effects[index] for index in kept),
            tuple(weights for (source, _), weights in edges if source in kept),
        )

    @property
    def node_counts(self) -> NDArray[np.int64]:
        return np.sum([np.count_nonzero(effects, axis=1) for effects in self.effects], axis=0)

    @property
    def edge_counts(self) -> NDArray[np.int64]:
        counts = (np.count_nonzero(weights, axis=(1, 2)) for weights in self.weights)
        return sum(counts, np.zeros(len(self), np.int64))


def concatenated(parts: Sequence[Circuits]) -> Circuits:
    """The circuits of one model and K, one set after another."""

    def joined(name: str) -> tuple[NDArray, ...]:
        return tuple(
            map(np.concatenate, zip(*(getattr(part, name) for part in parts), strict=True))
        )

    return Circuits(parts[0].layers, joined("units"), joined("effects"), joined("weights"))


def group_shares(table: EffectTable, groups: Sequence[int] | None = None) -> NDArray[np.float32]:
    """Each group's weight [G, c] in the mean over `groups`, which may repeat; all by default."""
    counts = table.counts
    if groups is not None:
        counts = counts * np.bincount(groups, minlength=len(counts))[:, None]
    return (counts / np.maximum(counts.sum(axis=0), 1)).astype(np.float32)


def mean_effects(table: EffectTable) -> list[NDArray[np.float32]]:
    """Every unit's Δ over all groups: one [c, width] a layer."""
    shares = group_shares(table)
    return [np.einsum("gc,gcu->cu", shares, nodes) for nodes in table.nodes]


def prune(
    table: EffectTable, k: int, epsilon: float, groups: Sequence[int] | None = None
) -> Circuits:
    """Keep each layer's K units of largest |Δ|, and the edges among them with |w| > ε.

    Ties go to the lower index, and a unit with Δ = 0 is never kept. With `groups`, only those
    groups' images count, and they choose their own top K.
    """
    if table.k_max is not None and k > table.k_max:
        raise BeyondTable(
            f"K = {k} is beyond the {table.k_max} units per layer that were measured."
        )
    shares = group_shares(table, groups)
    classes = np.arange(shares.shape[1])[:, None]
    slots, units, effects = [], [], []
    for nodes, kept in zip(table.nodes, table.kept, strict=True):
        mean = np.einsum("gc,gcm->cm", shares, nodes[:, classes, kept])
        strongest = np.argsort(-np.abs(mean), axis=1, kind="stable")[:, :k]
        slots.append(strongest)
        units.append(kept[classes, strongest])
        effects.append(mean[classes, strongest])

    weights = []
    for (source, target), edges, scales in zip(
        links(table.layers), table.edges, table.edge_scales, strict=True
    ):
        kept_edges = np.empty((*slots[source].shape, slots[target].shape[1]), np.float32)
        sends, receives = effects[source] != 0, effects[target] != 0
        factors = shares * scales
        for batch in batches(len(classes), edges[:, 0].size):
            # Rows are cut before the mean, so most of a table is never read or converted.
            rows = edges[:, classes[batch], slots[source][batch]].astype(np.float32, copy=False)
            mean = np.einsum("gc,gcuv->cuv", factors[:, batch], rows)
            block = take_columns(mean, slots[target][batch])
            present = sends[batch, :, None] & receives[batch, None, :] & (np.abs(block) > epsilon)
            np.multiply(block, present, out=kept_edges[batch])
        weights.append(kept_edges)
    return Circuits(table.layers, tuple(units), tuple(effects), tuple(weights))
