"""Effect tables, which extraction measures once, and the circuits that are cut from them.

1. A model's units lie in layers: the units of one kind at one site. Edges join each layer to the
   next one of its kind.
2. For each class, an effect table holds every unit's node effect Δ, and the edge effects w among
   the strongest units. It keeps them apart for a few groups of images, so that noise can be told.
3. `prune` keeps each layer's K units of largest |Δ|, and the edges among them with |w| > ε.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.errors import CasError, Undefined
from cas_core.settings.measurements import FEWEST_FOR_NOISE

UnitKind = Literal["neuron", "head", "channel", "concept"]

# A batch of this many values and its temporaries stay in the processor's cache.
_BATCH_VALUES = 120_000


class Layer(NamedTuple):
    """The units of one kind at one site. A model lists its layers from the input onwards."""

    site: str
    kind: UnitKind
    width: int


class Unit(NamedTuple):
    """One unit of a model."""

    layer: int  # an index into the model's layers
    number: int


def links(layers: Sequence[Layer]) -> list[tuple[int, int]]:
    """Return the index pairs of layers that edges join: each and the next of the same kind."""
    kinds = dict.fromkeys(layer.kind for layer in layers)
    chains = ([i for i, layer in enumerate(layers) if layer.kind == kind] for kind in kinds)
    return sorted(pair for chain in chains for pair in pairwise(chain))


def unit_id(layers: Sequence[Layer], unit: Unit) -> str:
    """Return a unit's name in graphs, exports and links, such as `layer4.0/neuron/17`."""
    layer = layers[unit.layer]
    return f"{layer.site}/{layer.kind}/{unit.number}"


def parse_unit(layers: Sequence[Layer], name: str) -> Unit:
    """Return the unit that `unit_id` gives this name."""
    for index, layer in enumerate(layers):
        number = re.fullmatch(rf"{re.escape(layer.site)}/{layer.kind}/(0|[1-9][0-9]{{0,8}})", name)
        if number and int(number[1]) < layer.width:
            return Unit(index, int(number[1]))
    raise CasError(f"This model has no unit {name!r}.")


class BeyondTable(Undefined):
    """K asks for more units than a table holds."""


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

    def select(self, classes: Sequence[int]) -> "EffectTable":
        """Return the table of these classes."""
        rows = list(classes)
        return EffectTable(
            self.layers,
            self.counts[:, rows],
            tuple(nodes[:, rows] for nodes in self.nodes),
            tuple(kept[rows] for kept in self.kept),
            tuple(exact[rows] for exact in self.exact),
            tuple(edges[:, rows] for edges in self.edges),
            tuple(scales[rows] for scales in self.edge_scales),
        )


@dataclass(frozen=True, eq=False)
class Activations:
    """What a model computed on each of the n images behind an effect table.

    - `features` [n, d]: the pooled features that the head reads.
    - `units`, one [n, width] a layer: a_v, each unit's activation as edges measure it.
    """

    features: NDArray[np.floating]
    units: tuple[NDArray[np.floating], ...]


def batches(count: int, values_each: int) -> Iterator[slice]:
    """Return slices of `count` items, each small enough for the processor's cache."""
    size = max(1, _BATCH_VALUES // max(values_each, 1))
    return (slice(start, start + size) for start in range(0, count, size))


def take_columns(blocks: NDArray, columns: NDArray[np.intp]) -> NDArray:
    """Return each block of [n, rows, m] cut to its own columns [n, K].

    This is `np.take_along_axis`, several times faster.
    """
    return blocks[np.arange(len(blocks))[:, None], :, columns].mT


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
        """Return the circuits of these classes."""
        rows = list(classes)
        return Circuits(
            self.layers,
            tuple(units[rows] for units in self.units),
            tuple(effects[rows] for effects in self.effects),
            tuple(weights[rows] for weights in self.weights),
        )

    def without(self, kind: UnitKind) -> "Circuits":
        """Return the circuits without one kind of unit and its edges."""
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
        """The number of units in each circuit."""
        return np.sum([np.count_nonzero(effects, axis=1) for effects in self.effects], axis=0)

    @property
    def edge_counts(self) -> NDArray[np.int64]:
        """The number of edges in each circuit."""
        counts = (np.count_nonzero(weights, axis=(1, 2)) for weights in self.weights)
        return sum(counts, np.zeros(len(self), np.int64))


def concatenated(parts: Sequence[Circuits]) -> Circuits:
    """Return several sets of circuits of one model and K as one set."""

    def joined(name: str) -> tuple[NDArray, ...]:
        return tuple(
            map(np.concatenate, zip(*(getattr(part, name) for part in parts), strict=True))
        )

    return Circuits(parts[0].layers, joined("units"), joined("effects"), joined("weights"))


def group_shares(table: EffectTable, groups: Sequence[int] | None = None) -> NDArray[np.float32]:
    """Return each group's weight [G, c] in the mean over `groups`, by default over all."""
    counts = table.counts
    if groups is not None:
        counts = counts * np.bincount(groups, minlength=len(counts))[:, None]
    return (counts / np.maximum(counts.sum(axis=0), 1)).astype(np.float32)


def mean_effects(table: EffectTable) -> list[NDArray[np.float32]]:
    """Return every unit's Δ over all groups, as one [c, width] a layer."""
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


def require_groups(table: EffectTable, k: int) -> None:
    """Raise `Undefined` unless each subset of the images is free to choose its own top K."""
    if len(table.counts) < 2:
        raise Undefined("Noise cannot be measured: the images were measured as a single group.")
    if table.k_max is not None and 2 * k > table.k_max:
        raise BeyondTable(
            f"Noise can be measured up to K = {table.k_max // 2}, half of the {table.k_max} units "
            "a site that were stored."
        )


def halves_of_groups(table: EffectTable) -> list[tuple[int, ...]]:
    """Return the even and the odd groups, which split each class's images into two halves."""
    return [tuple(range(first, len(table.counts), 2)) for first in (0, 1)]


def enough_images(table: EffectTable) -> NDArray[np.bool_]:
    """Return whether each class has enough images for a noise floor."""
    return table.counts.sum(axis=0) >= FEWEST_FOR_NOISE
