"""Effect tables. For each class in turn:

1. Pass its images through the network once, and screen every unit with one backward pass.
2. From the last layer to the first, let the mode choose units and measure them. Going backwards,
   the kept units of the next layer, which are the edges' targets, are already known.
3. Average by group, and write the class's rows of the table.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cas_core.circuits.layers import Layer, links
from cas_core.circuits.table import Activations, EffectTable
from cas_core.errors import CasError
from cas_core.extraction.folded import Folded
from cas_core.extraction.measuring import measuring, over_images
from cas_core.extraction.modes import MODES, ClassSample, LayerEffects
from cas_core.extraction.outputs import Output
from cas_core.extraction.passes import Pass
from cas_core.extraction.residual import ResidualPass
from cas_core.extraction.tokens import TokenPass
from cas_core.models.device import has_bfloat16
from cas_core.models.network import Probed
from cas_core.spec.measure import Extraction


def extract(
    network: Probed,
    batches: Callable[[int], Tensor],
    classes: int,
    settings: Extraction,
    unit_means: Sequence[Tensor] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[EffectTable, Activations]:
    """Measure every class's effects.

    `batches(k)` gives the prefix activations of class k's images, possibly none; image i belongs
    to group i % G. The `_mean` effects need `unit_means`. `progress` hears (classes done, classes).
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
            output = Output(k, margin=settings.effect.startswith("margin"))
            passes: list[Pass] = list(
                over_images(network, batches(k), partial(start, fills=fills, output=output))
            )
            if passes:
                _write_class(table, k, _measure(ClassSample(passes, settings.groups), settings))
                images = np.arange(sum(len(part.logits) for part in passes))
                table.counts[:, k] = np.bincount(
                    images % settings.groups, minlength=settings.groups
                )
            for part in passes:
                features.append(part.features.cpu().numpy())
                for rows, values in zip(units, part.activations, strict=True):
                    rows.append(values.cpu().numpy())
            if progress:
                progress(k + 1, classes)
    return table, Activations(np.concatenate(features), tuple(map(np.concatenate, units)))


def unit_means(network: Probed, batches: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Each unit's mean output over images and positions: one [width, depth] a layer."""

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
