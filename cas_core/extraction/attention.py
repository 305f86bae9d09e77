"""Where in an image a class's logit comes from: Grad-CAM, and the maps of units and circuits.

Grad-CAM (Selvaraju et al., arXiv 1610.02391) is relu(Σ_c mean_p(∂logit/∂A_pc) · A_pc), for the last
activations A whose positions p still reach the logit. That is the last site's output, but behind a
class token it is the output of the last block's first normalisation.

A unit's map is a_p · ∂logit/∂a_p. It is signed, and sums to the unit's first-order effect. What a
unit does on a class or register token has no position, so Grad-CAM traces it back to the patches.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from cas_core.errors import CasError, Undefined
from cas_core.extraction.measuring import PASS_COPIES, measuring, over_images
from cas_core.metrics.attention import Attention
from cas_core.models.network import Probed
from cas_core.models.taps import as_tokens


def grad_cam(network: Probed, prefixed: Tensor, cls: int | None = None) -> Attention:
    """Maps of class `cls`, or of each image's predicted class."""
    return _attend(network, prefixed, cls, lambda run: run.last_grid().grad_cam().relu())


def unit_maps(
    network: Probed, prefixed: Tensor, units: Sequence[NDArray[np.bool_]], cls: int | None = None
) -> Attention:
    """The summed maps of `units`: one [c, width] a layer, whose row k is used to explain k."""
    shapes = [(network.head.out_features, layer.width) for layer in network.layers]
    if [chosen.shape for chosen in units] != shapes:
        raise CasError("These units were not measured on this model.")

    def draw(run: Pass) -> Tensor:
        slopes = torch.autograd.grad(run.logit, run.trace.units, retain_graph=True)
        parts: list[Tensor | None] = []
        for values, slope, chosen in zip(run.trace.units, slopes, units, strict=True):
            if not chosen.any():
                continue
            mask = torch.tensor(chosen, device=values.device)[run.explained]
            effects = (values * slope * mask[:, None, :, None]).sum((2, 3))
            placeless = run.placeless(effects.shape[1])
            if placeless < effects.shape[1]:
                parts.append(run.on_grid(effects[:, placeless:]))
            if placeless:
                parts.append(run.weighted_activations(effects[:, :placeless].sum()))
        nothing = run.logits.new_zeros(len(run.logits), 1, 1)
        return _added([nothing, *(part for part in parts if part is not None)])

    return _attend(network, prefixed, cls, draw)


def enlarged(maps: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(maps[:, None], tuple(size), mode="bilinear")[:, 0]


class Grid(NamedTuple):
    """Activations and an output's gradient at them, both [n, rows, columns, channels]."""

    values: Tensor
    slopes: Tensor

    def grad_cam(self) -> Tensor:
        """Before its relu."""
        return (self.slopes.mean((1, 2), keepdim=True) * self.values).sum(3)


class Pass:
    """One forward pass that keeps its graph. It goes on from `prefixed`'s, if that has one."""

    def __init__(self, network: Probed, prefixed: Tensor, cls: Tensor | int | None) -> None:
        self._layers = network.layers
        self._aspect = prefixed.shape[2] / prefixed.shape[3] if prefixed.ndim == 4 else 1
        self._class_tokens = max(getattr(m, "num_prefix_tokens", 0) for m in network.modules())
        self._normalised: list[Tensor] = []
        with ExitStack() as hooks:
            for norm in network.modules():
                if type(norm).__name__.endswith("Norm"):
                    hook = norm.register_forward_hook(lambda _, __, y: self._normalised.append(y))
                    hooks.enter_context(hook)
            self.trace = network.trace(
                prefixed if prefixed.requires_grad else prefixed.detach().requires_grad_()
            )
        self.logits = network.head(self.trace.features)
        predicted = self.logits.argmax(1)
        self.explained = predicted if cls is None else torch.zeros_like(predicted) + cls
        # Images do not interact in eval mode, so one sum serves them all.
        self.logit = self.logits.gather(1, self.explained[:, None]).sum()

    def placeless(self, positions: int) -> int:
        """How many leading positions are no patch of the image."""
        if positions <= self._class_tokens + 1:
            return positions
        patches = positions - self._class_tokens
        if self._aspect == 1 and math.isqrt(patches) ** 2 != patches:
            # Only some models count their class tokens, and some add them halfway.
            return positions - math.isqrt(positions) ** 2
        return self._class_tokens

    def on_grid(self, patches: Tensor) -> Tensor:
        """[n, patches, …] as [n, rows, columns, …], in the shape nearest to the image's."""
        count = patches.shape[1]
        divisors = (rows for rows in range(1, count + 1) if count % rows == 0)
        rows = min(divisors, key=lambda rows: abs(math.log(rows**2 / count / self._aspect)))
        return patches.unflatten(1, (rows, -1))

    def weighted_activations(self, output: Tensor) -> Tensor | None:
        """Grad-CAM of `output` before its relu; None if no position reaches it."""
        grid = self.grid_behind(output)
        return grid.grad_cam() if grid else None

    def last_grid(self) -> Grid:
        if grid := self.grid_behind(self.logit):
            return grid
        raise Undefined("No part of the image reaches this model's output by position.")

    def grid_behind(self, output: Tensor) -> Grid | None:
        """The last activations whose positions reach `output`, if any do."""
        for activations, tokens in self._last_first():
            values = tokens(activations)
            first = self.placeless(values.shape[1])
            if first == values.shape[1]:
                continue
            (slope,) = torch.autograd.grad(
                output, activations, retain_graph=True, materialize_grads=True
            )
            slopes = tokens(slope)[:, first:]
            if slopes.mean(1).any():
                return Grid(self.on_grid(values[:, first:]), self.on_grid(slopes))
        return None

    def _last_first(self) -> Iterator[tuple[Tensor, Callable[[Tensor], Tensor]]]:
        """Tensors of the graph, each with the way to see it as [n, positions, channels]."""
        if self.trace.last.ndim > 2:
            yield self.trace.last, as_tokens
        images = len(self.logits)  # a norm may also see windows of them, or a skipped block's zeros
        tokens = (y for y in self._normalised[::-1] if y.ndim == 3 and len(y) == images)
        yield from ((y, as_tokens) for y in tokens if y.requires_grad)
        taps = zip(self._layers, self.trace.streams, self.trace.units, strict=True)
        for layer, stream, units in reversed(list(taps)):
            yield (units, torch.nn.Flatten(2)) if layer.kind == "channel" else (stream, as_tokens)


def attention_over(
    network: Probed,
    inputs: Tensor,
    draw: Callable[[Tensor], tuple[Pass, Tensor]],
    copies: int = PASS_COPIES,
) -> Attention:
    """`draw` gives a batch's pass and its maps, and needs room for `copies` of the batch."""

    def work(batch: Tensor) -> list[NDArray]:
        run, maps = draw(batch)
        found = (maps, run.logits.softmax(1), run.explained)
        return [tensor.detach().cpu().numpy() for tensor in found]

    with measuring(network), torch.enable_grad():
        batches = list(over_images(network, inputs, work, copies))
    return Attention(*map(np.concatenate, zip(*batches, strict=True)))


def _attend(
    network: Probed, prefixed: Tensor, cls: int | None, draw: Callable[[Pass], Tensor]
) -> Attention:
    return attention_over(network, prefixed, lambda x: (run := Pass(network, x, cls), draw(run)))


def _added(maps: list[Tensor]) -> Tensor:
    """The sum on the finest grid. Enlarging spreads a cell's effect, and does not multiply it."""
    size = max((each.shape[1:] for each in maps), key=math.prod)
    spread = [enlarged(each, size) * each[0].numel() / math.prod(size) for each in maps]
    return torch.stack(spread).sum(0)
