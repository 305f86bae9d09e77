"""The extraction modes: which units of a layer are ablated, and how its edges are measured."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cas_core.extraction.passes import Pass
from cas_core.spec.measure import Extraction
from cas_core.spec.names import Mode

# How many times its root-mean-square error the screen may have underrated a unit.
_ERRORS_ALLOWED = 1.5


class LayerEffects(NamedTuple):
    """One class's part of an effect table, for one layer."""

    nodes: Tensor  # [G, width]
    exact: Tensor  # [width]
    kept: Tensor  # [m]
    edges: Tensor  # [G, m, m']


class ClassSample:
    """One class's images, as one or more passes. Its effects are means by group."""

    def __init__(self, passes: list[Pass], groups: int) -> None:
        self.passes = passes
        self.layers = passes[0].network.layers
        images = torch.arange(sum(len(part.logits) for part in passes))
        members = (images % groups == torch.arange(groups)[:, None]).to(passes[0].logits)
        sizes = members.sum(1)
        self._shares = members / sizes.clamp(min=1)[:, None]
        self._group_weights = sizes / len(images)

    def overall(self, nodes: Tensor) -> Tensor:
        """Δ [width] over all images, from Δ [G, width] by group."""
        return self._group_weights @ nodes

    def screened(self, layer: int) -> Tensor:
        return self._by_group([part.screened[layer] for part in self.passes])

    def ablate(self, layer: int, units: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        nodes, edges = zip(
            *(part.ablate(layer, units, targets) for part in self.passes), strict=True
        )
        return self._by_group(list(nodes)), self._by_group(list(edges))

    def linear_edges(self, layer: int, units: Tensor, targets: Tensor) -> Tensor:
        return self._by_group([part.linear_edges(layer, units, targets) for part in self.passes])

    def _by_group(self, values: list[Tensor]) -> Tensor:
        return torch.tensordot(self._shares, torch.cat(values), dims=1)


def _strongest(strengths: Tensor, count: int) -> Tensor:
    """The indices of the largest values, in rising order; ties go to the lower index."""
    return strengths.argsort(descending=True, stable=True)[:count].sort().values


def _linear(sample: ClassSample, layer: int, targets: Tensor, settings: Extraction) -> LayerEffects:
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
    shortlist = _strongest(
        estimates.abs(), width if sample.layers[layer].kind == "head" else settings.k_max
    )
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
