"""Measures an effect table: how much each unit matters to each class, and to the next layer.

A unit's node effect Δ is the fall in a class's score when the unit is ablated. Its edge to a unit
of the next layer is the fall in that unit's activation. For each class in turn:

1. Pass its images through the network once, and screen every unit with one backward pass.
2. From the last layer to the first, let the mode choose units and measure them. Going backwards,
   the kept units of the next layer, which are the edges' targets, are already known.
3. Average within each of G groups of images, and write the class's rows of the table.

The mode `linear` keeps the screen's first-order estimates, `exact` ablates a shortlist, and
`exhaustive` ablates every unit.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cas_core.engine.device import has_bfloat16
from cas_core.engine.extraction.passes import ClassScore, Pass, TokenPass, measuring, over_images
from cas_core.engine.extraction.residual import Folded, ResidualPass
from cas_core.engine.networks.network import Probed
from cas_core.errors import CasError
from cas_core.settings.measurements import Extraction
from cas_core.settings.names import Mode
from cas_core.study.effects import Activations, EffectTable, Layer, links

# How many times its root-mean-square error the screen may have underrated a unit.
_ERRORS_ALLOWED = 1.5


class LayerEffects(NamedTuple):
    """One class's part of an effect table, for one layer."""

    nodes: Tensor  # [G, width]
    exact: Tensor  # [width]
    kept: Tensor  # [m]
    edges: Tensor  # [G, m, m']


class ClassSample:
    """One class's images, as one or more passes. Image i belongs to group i % G."""

    def __init__(self, passes: list[Pass], groups: int) -> None:
        self.passes = passes
        self.layers = passes[0].network.layers
        images = torch.arange(sum(len(part.logits) for part in passes))
        members = (images % groups == torch.arange(groups)[:, None]).to(passes[0].logits)
        sizes = members.sum(1)
        self._shares = members / sizes.clamp(min=1)[:, None]
        self._group_weights = sizes / len(images)

    def overall(self, nodes: Tensor) -> Tensor:
        """Return Δ [width] over all images, from Δ [G, width] by group."""
        return self._group_weights @ nodes

    def screened(self, layer: int) -> Tensor:
        """Return a layer's first-order node effects [G, width]."""
        return self._by_group([part.screened[layer] for part in self.passes])

    def ablate(self, layer: int, units: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the node effects [G, m] of `units`, and their edges [G, m, m'] to `targets`."""
        effects = [part.ablate(layer, units, targets) for part in self.passes]
        nodes, edges = zip(*effects, strict=True)
        return self._by_group(list(nodes)), self._by_group(list(edges))

    def linear_edges(self, layer: int, units: Tensor, targets: Tensor) -> Tensor:
        """Return the first-order edges [G, m, m'] from `units` to `targets`."""
        return self._by_group([part.linear_edges(layer, units, targets) for part in self.passes])

    def _by_group(self, values: list[Tensor]) -> Tensor:
        return torch.tensordot(self._shares, torch.cat(values), dims=1)


def _strongest(strengths: Tensor, count: int) -> Tensor:
    """Return the indices of the largest values, in rising order. Ties go to the lower index."""
    return strengths.argsort(descending=True, stable=True)[:count].sort().values


def _linear(sample: ClassSample, layer: int, targets: Tensor, settings: Extraction) -> LayerEffects:
    """Keep the screen's top `k_max`, with first-order edges."""
    nodes = sample.screened(layer)
    kept = _strongest(sample.overall(nodes).abs(), settings.k_max)
    if len(targets):
        edges = sample.linear_edges(layer, kept, targets)
    else:
        edges = nodes.new_zeros(len(nodes), len(kept), 0)
    return LayerEffects(nodes, torch.zeros_like(nodes[0], dtype=torch.bool), kept, edges)


class _Ablations:
    """A layer's effects, as ablation replaces the starting values unit by unit."""

    def __init__(self, sample: ClassSample, layer: int, targets: Tensor, nodes: Tensor) -> None:
        self.sample, self.layer, self.targets, self.nodes = sample, layer, targets, nodes
        self.exact = torch.zeros_like(nodes[0], dtype=torch.bool)
        self.edges = nodes.new_zeros(*nodes.shape, len(targets))

    def add(self, units: Tensor) -> None:
        effects = self.sample.ablate(self.layer, units, self.targets)
        self.nodes[:, units], self.edges[:, units] = effects
        self.exact[units] = True

    def keep(self, count: int) -> LayerEffects:
        kept = _strongest(self.sample.overall(self.nodes).abs().where(self.exact, -1), count)
        return LayerEffects(self.nodes, self.exact, kept, self.edges[:, kept])


def _exhaustive(
    sample: ClassSample, layer: int, targets: Tensor, settings: Extraction
) -> LayerEffects:
    """Ablate every unit, or a subset that all classes and domains share. The rest count as 0."""
    width = sample.layers[layer].width
    order = torch.randperm(width, generator=torch.Generator().manual_seed(layer))
    ablations = _Ablations(sample, layer, targets, torch.zeros_like(sample.screened(layer)))
    ablations.add(order[: math.ceil(settings.subset * width)].to(targets.device))
    return ablations.keep(settings.k_max)


def _exact(sample: ClassSample, layer: int, targets: Tensor, settings: Extraction) -> LayerEffects:
    """Ablate the screen's top `k_max`, then any unit that its errors could have hidden.

    The screen's error among the units ablated so far sets how far down to look, so the
    shortlist stays short where the screen is good and grows to the whole layer where it is not.
    """
    ablations = _Ablations(sample, layer, targets, sample.screened(layer))
    estimates = sample.overall(ablations.nodes)
    width = len(estimates)
    # Heads are few, and the screen orders them poorly, so all of them are ablated.
    count = width if sample.layers[layer].kind == "head" else settings.k_max
    shortlist = _strongest(estimates.abs(), count)
    while len(shortlist):
        ablations.add(shortlist)
        effects = sample.overall(ablations.nodes)
        ranked = effects.abs().where(ablations.exact, -1).topk(min(settings.k_max, width)).values
        # The strongest units have large errors that say little about those near the cut.
        near_cut = ablations.exact & (estimates.abs() <= ranked[len(ranked) // 2])
        squares = (effects - estimates).square() * near_cut
        error = _ERRORS_ALLOWED * (squares.sum() / near_cut.sum().clamp(min=1)).sqrt()
        shortlist = (~ablations.exact & (estimates.abs() + error > ranked[-1])).nonzero()[:, 0]
    return ablations.keep(settings.k_max)


MODES: dict[Mode, Callable[[ClassSample, int, Tensor, Extraction], LayerEffects]] = {
    "exact": _exact,
    "linear": _linear,
    "exhaustive": _exhaustive,
}


def extract(
    network: Probed,
    batches: Callable[[int], Tensor],
    classes: int,
    settings: Extraction,
    unit_means: Sequence[Tensor] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[EffectTable, Activations]:
    """Return every class's effects, and the activations of the images that they come from.

    Args:
        batches: gives the prefix activations of class k's images, of which there may be none.
        unit_means: what ablated units are set to under the `_mean` effects.
        progress: hears how many classes are done, and how many there are.
    """
    layers = network.layers
    table = _empty_table(layers, classes, settings)
    fills = _fills(network, settings, unit_means)
    features = [np.zeros((0, network.head.in_features), np.float32)]
    units = [[np.zeros((0, layer.width), np.float32)] for layer in layers]
    with measuring(network):
        dtype = _dtype(network.head.weight.device, settings)
        folded = Folded.of(network, dtype)
        general = TokenPass if any(layer.kind == "head" for layer in layers) else Pass
        start = partial(ResidualPass, folded) if folded else partial(general, network, dtype=dtype)
        for k in range(classes):
            score = ClassScore(k, margin=settings.effect.startswith("margin"))
            passes: list[Pass] = list(
                over_images(network, batches(k), partial(start, fills=fills, score=score))
            )
            if passes:
                _write_class(table, k, _measure(ClassSample(passes, settings.groups), settings))
                groups = np.arange(sum(len(part.logits) for part in passes)) % settings.groups
                table.counts[:, k] = np.bincount(groups, minlength=settings.groups)
            for part in passes:
                features.append(part.features.cpu().numpy())
                for rows, values in zip(units, part.activations, strict=True):
                    rows.append(values.cpu().numpy())
            if progress:
                progress(k + 1, classes)
    return table, Activations(np.concatenate(features), tuple(map(np.concatenate, units)))


def unit_means(network: Probed, batches: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Return each unit's mean output over images and positions, as one [width, depth] a layer."""

    def totals(prefixed: Tensor) -> list[Tensor]:
        return [units.mean(1).sum(0) for units in network.trace(prefixed).units]

    count = 0
    parts: list[list[Tensor]] = []
    with measuring(network):
        for prefixed in batches:
            count += len(prefixed)
            parts += over_images(network, prefixed, totals)
    if not count:
        raise CasError("There are no source images to take the units' means over.")
    return tuple(torch.stack(layer).sum(0).cpu() / count for layer in zip(*parts, strict=True))


def _dtype(device: torch.device, settings: Extraction) -> torch.dtype:
    wanted = settings.precision == "bfloat16"
    return torch.bfloat16 if wanted and has_bfloat16(device) else torch.float32


def _fills(network: Probed, settings: Extraction, means: Sequence[Tensor] | None) -> list[Tensor]:
    """Return what an ablated unit is set to, zero or its mean, as one [width, depth] a layer."""
    weight = network.head.weight
    if not settings.effect.endswith("_mean"):
        return [weight.new_zeros(layer.width, 1) for layer in network.layers]
    if means is None:
        raise ValueError(f"The effect {settings.effect!r} needs unit_means.")
    return [mean.to(weight) for mean in means]


def _measure(sample: ClassSample, settings: Extraction) -> list[LayerEffects]:
    successor = dict(links(sample.layers))
    no_targets = sample.passes[0].logits.new_zeros(0, dtype=torch.long)
    measured: dict[int, LayerEffects] = {}
    for layer in reversed(range(len(sample.layers))):
        targets = measured[successor[layer]].kept if layer in successor else no_targets
        measured[layer] = MODES[settings.mode](sample, layer, targets, settings)
    return [measured[layer] for layer in sorted(measured)]


def _empty_table(layers: tuple[Layer, ...], classes: int, settings: Extraction) -> EffectTable:
    groups = settings.groups
    kept = [min(settings.k_max, layer.width) for layer in layers]
    return EffectTable(
        layers=layers,
        counts=np.zeros((groups, classes), np.int64),
        nodes=tuple(np.zeros((groups, classes, layer.width), np.float32) for layer in layers),
        kept=tuple(np.tile(np.arange(m, dtype=np.int32), (classes, 1)) for m in kept),
        exact=tuple(np.zeros((classes, layer.width), np.bool_) for layer in layers),
        edges=tuple(
            np.zeros((groups, classes, kept[source], kept[target]), settings.edge_dtype)
            for source, target in links(layers)
        ),
        edge_scales=tuple(np.ones(classes, np.float32) for _ in links(layers)),
    )


def _write_class(table: EffectTable, k: int, measured: list[LayerEffects]) -> None:
    if not all(part.nodes.isfinite().all() and part.edges.isfinite().all() for part in measured):
        raise CasError("The network's outputs are not finite, so its effects cannot be measured.")
    for layer, part in enumerate(measured):
        table.nodes[layer][:, k] = part.nodes.cpu().numpy()
        table.kept[layer][k] = part.kept.cpu().numpy()
        table.exact[layer][k] = part.exact.cpu().numpy()
    for link, (source, _) in enumerate(links(table.layers)):
        edges = measured[source].edges.cpu().numpy()
        if table.edges[link].dtype == np.float16:
            # Near the top of float16's range, the weakest edges keep their precision too.
            table.edge_scales[link][k] = np.abs(edges).max() / 2**15 or 1
        table.edges[link][:, k] = edges / table.edge_scales[link][k]
