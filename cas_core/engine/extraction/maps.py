"""Maps of where in an image a class's logit comes from, and the test of such a map.

A is a layer's activations, with positions p and channels c. With a `rival`, "logit" stands for the
class's logit less the rival's.

- Grad-CAM (Selvaraju et al., arXiv 1610.02391) is relu(Σ_c mean_p(∂logit/∂A_pc) · A_pc), for the
  last A whose positions still reach the logit. That is the last site's output, but behind a class
  token it is the output of the last block's first normalisation.
- LayerCAM (Jiang et al., IEEE TIP 30, 2021) is relu(Σ_c relu(∂logit/∂A_pc) · A_pc), for an earlier
  and finer A.
- A unit's map is a_p · ∂logit/∂a_p. It is signed, and sums to the unit's first-order effect. What a
  unit does on a class token or behind the pooling has no position, so it is traced back to the
  patches by its gradient there.
- A deletion curve (Petsiuk et al., arXiv 1806.07421) shows whether the class is lost where its map
  says.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from cas_core.engine.extraction.passes import PASS_COPIES, measuring, over_images
from cas_core.engine.networks.network import Network, Probed
from cas_core.engine.networks.sites import (
    Call,
    StreamShape,
    bottlenecks,
    first_tensor,
    recording,
    view_of,
)
from cas_core.engine.networks.taps import as_tokens
from cas_core.errors import CasError, Undefined
from cas_core.settings.tasks import DELETED, Attention, Deletion, Values

LEAST_ROWS = 14  # a ViT's grid at 224 px; a coarser map cannot outline an object
_MOST_SHIFTS = 4  # along each axis; each pair of them costs a pass
_PIXEL_PASS_COPIES = 200  # all that a pass from the pixels keeps, as a multiple of its images
_SHUFFLES = 2  # of a map, for its deletion curve's control; each costs five passes
_PEAK_GRID = 32  # the cells along a side among which a unit's peak is placed


def grad_cam(
    network: Probed, prefixed: Tensor, cls: int | None = None, rival: int | None = None
) -> Attention:
    """Return the Grad-CAM maps of class `cls`, or of each image's predicted class."""

    def draw(batch: Tensor) -> tuple[_MapPass, Tensor]:
        run = _MapPass(network, batch, cls, rival)
        return run, run.last_grid().grad_cam().relu()

    return _attention_over(network, prefixed, draw)


def unit_maps(
    network: Probed,
    prefixed: Tensor,
    units: Sequence[NDArray[np.bool_]],
    cls: int | None = None,
    rival: int | None = None,
) -> Attention:
    """Return the summed maps of `units`: one mask [c, width] a layer, whose row k explains k."""
    shapes = [(network.head.out_features, layer.width) for layer in network.layers]
    if [chosen.shape for chosen in units] != shapes:
        raise CasError("These units were not measured on this model.")

    def draw(batch: Tensor) -> tuple[_MapPass, Tensor]:
        run = _MapPass(network, batch, cls, rival)
        slopes = torch.autograd.grad(run.logit, run.trace.units, retain_graph=True)
        parts = [run.logits.new_zeros(len(run.logits), 1, 1)]
        for values, slope, chosen in zip(run.trace.units, slopes, units, strict=True):
            if not chosen.any():
                continue
            mask = torch.tensor(chosen, device=values.device)[run.explained]
            effects = (values * slope * mask[:, None, :, None]).sum((2, 3))
            placeless = run.placeless(effects.shape[1])
            if placeless < effects.shape[1]:
                parts.append(run.on_grid(effects[:, placeless:]))
            if placeless and (grid := run.grid_behind(effects[:, :placeless].sum())):
                parts.append(grid.grad_cam())
        return run, _added(parts)

    return _attention_over(network, prefixed, draw)


def enlarged(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Return maps [n, rows, columns] at another size, interpolated bilinearly."""
    return F.interpolate(maps[:, None], tuple(size), mode="bilinear")[:, 0]


class _Grid(NamedTuple):
    """Activations and an output's gradient at them, both [n, rows, columns, channels]."""

    values: Tensor
    slopes: Tensor

    def grad_cam(self) -> Tensor:
        """Return Grad-CAM before its relu."""
        return (self.slopes.mean((1, 2), keepdim=True) * self.values).sum(3)


class _MapPass:
    """One forward pass that keeps its graph. It goes on from `prefixed`'s, if that has one."""

    def __init__(
        self, network: Probed, prefixed: Tensor, cls: Tensor | int | None, rival: int | None = None
    ) -> None:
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
        if cls is not None and rival is not None:
            self.logit = self.logit - (self.logits[:, rival] * (self.explained != rival)).sum()

    def placeless(self, positions: int) -> int:
        """Return how many leading positions are no patch of the image."""
        if positions <= self._class_tokens + 1:
            return positions
        patches = positions - self._class_tokens
        if self._aspect == 1 and math.isqrt(patches) ** 2 != patches:
            # Only some models count their class tokens, and some add them halfway.
            return positions - math.isqrt(positions) ** 2
        return self._class_tokens

    def on_grid(self, patches: Tensor) -> Tensor:
        """Return [n, patches, …] as [n, rows, columns, …], in the shape nearest to the image's."""
        count = patches.shape[1]
        divisors = (rows for rows in range(1, count + 1) if count % rows == 0)
        rows = min(divisors, key=lambda rows: abs(math.log(rows**2 / count / self._aspect)))
        return patches.unflatten(1, (rows, -1))

    def last_grid(self) -> _Grid:
        """Return the last activations whose positions reach the logit."""
        if grid := self.grid_behind(self.logit):
            return grid
        raise Undefined("No part of the image reaches this model's output by position.")

    def grid_behind(self, output: Tensor) -> _Grid | None:
        """Return the last activations whose positions reach `output`, if any do."""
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
                return _Grid(self.on_grid(values[:, first:]), self.on_grid(slopes))
        return None

    def _last_first(self) -> Iterator[tuple[Tensor, Callable[[Tensor], Tensor]]]:
        """Yield tensors of the graph, each with the way to see it as [n, positions, channels]."""
        if self.trace.last.ndim > 2:
            yield self.trace.last, as_tokens
        images = len(self.logits)  # a norm may also see windows of them, or a skipped block's zeros
        tokens = (y for y in self._normalised[::-1] if y.ndim == 3 and len(y) == images)
        yield from ((y, as_tokens) for y in tokens if y.requires_grad)
        taps = zip(self._layers, self.trace.streams, self.trace.units, strict=True)
        for layer, stream, units in reversed(list(taps)):
            yield (units, torch.nn.Flatten(2)) if layer.kind == "channel" else (stream, as_tokens)


def _attention_over(
    network: Probed,
    inputs: Tensor,
    draw: Callable[[Tensor], tuple[_MapPass, Tensor]],
    copies: int = PASS_COPIES,
) -> Attention:
    """Join the maps that `draw` gives for each batch. It needs room for `copies` of the batch."""

    def work(batch: Tensor) -> list[NDArray]:
        run, maps = draw(batch)
        found = (maps, run.logits.softmax(1), run.explained)
        return [tensor.detach().cpu().numpy() for tensor in found]

    with measuring(network), torch.enable_grad():
        batches = list(over_images(network, inputs, work, copies))
    maps, probabilities, explained = map(np.concatenate, zip(*batches, strict=True))
    return Attention(maps, probabilities, explained)


def _added(maps: list[Tensor]) -> Tensor:
    """Return the maps' sum on the finest grid. Enlarging keeps each map's total."""
    size = max((each.shape[1:] for each in maps), key=math.prod)
    spread = [enlarged(each, size) * each[0].numel() / math.prod(size) for each in maps]
    return torch.stack(spread).sum(0)


def layer_cam(
    network: Network, images: Tensor, cls: int | None = None, rival: int | None = None
) -> Attention:
    """Return maps of at least 14 × 14 cells, for images [n, 3, h, w] in 0..1.

    1. Take the last activations that have 14 rows or more and that nothing bypasses.
    2. Their LayerCAM finds the detail, but much the same for every class. So the map is its
       geometric mean with the enlarged Grad-CAM.
    3. A ViT has no stage finer than its patches. Where the grid is still too coarse, the image is
       moved by fractions of a cell, and the maps of those copies are interleaved.
    """
    rival = None if cls is None else rival

    def draw(batch: Tensor) -> tuple[_MapPass, Tensor]:
        run, maps = _fine_maps(network, batch, cls, rival)
        rows = maps.shape[1]
        shifts = min(math.ceil(LEAST_ROWS / rows), _MOST_SHIFTS)
        if shifts == 1:
            return run, maps
        offsets = [((shift + 0.5) / shifts - 0.5) / rows for shift in range(shifts)]
        copies = (_moved(batch, *offset) for offset in product(offsets, offsets))
        each = [_fine_maps(network, copy, run.explained, rival)[1] for copy in copies]
        return run, F.pixel_shuffle(torch.stack(each, 1), shifts)[:, 0]

    return _attention_over(network, images, draw, _PIXEL_PASS_COPIES)


def _fine_maps(
    network: Network, images: Tensor, cls: Tensor | int | None, rival: int | None
) -> tuple[_MapPass, Tensor]:
    images = images.detach().requires_grad_().clone()
    with recording(network.backbone.model) as calls:
        run = _MapPass(network, network.backbone.prefix(images), cls, rival)
    fine = last = run.last_grid()
    for output, view in _stage_ends(network, run, calls, images):
        if fine.values.shape[1] >= LEAST_ROWS:
            break
        values = _on_grid(run, view.stream(output))
        # As many cells as pixels: that is the image itself, on its way in.
        if fine.values.shape[1] < values.shape[1] == values.shape[2] < network.backbone.input_size:
            (slopes,) = torch.autograd.grad(run.logit, output, retain_graph=True)
            fine = _Grid(values, _on_grid(run, view.stream(slopes)))
    detail = (fine.slopes.relu() * fine.values).sum(3).relu()
    region = enlarged(last.grad_cam().relu(), detail.shape[1:])
    return run, (detail * region).sqrt().detach()


def _stage_ends(
    network: Network, run: _MapPass, calls: list[Call], images: Tensor
) -> Iterator[tuple[Tensor, StreamShape]]:
    """Yield the maps and tokens that carry all of the image's way to the logit, the last first."""
    unavoidable = bottlenecks([run.logit.grad_fn], images.grad_fn)
    for call in reversed(calls):
        if call.node not in unavoidable:
            continue
        view = view_of(network.backbone.model, call, len(images))
        output = first_tensor(call.output)
        if view and output is not None and output.ndim > 2:
            positions = as_tokens(view.stream(output)).shape[1]
            if run.placeless(positions) < positions:
                yield output, view


def _on_grid(run: _MapPass, stream: Tensor) -> Tensor:
    """Return a stream as [n, rows, columns, channels], without class and register tokens."""
    if stream.ndim == 4:
        return stream.movedim(1, 3)
    return run.on_grid(stream[:, run.placeless(stream.shape[1]) :])


def _moved(images: Tensor, down: float, right: float) -> Tensor:
    """Return the images moved up and left by these shares of their sides. The edges repeat."""
    for axis, share in ((2, down), (3, right)):
        size = images.shape[axis]
        sources = torch.arange(size, device=images.device) + round(share * size)
        images = images.index_select(axis, sources.clamp(0, size - 1))
    return images


@torch.no_grad()
def deletion(
    classify: Callable[[Tensor], Tensor], images: Tensor, attention: Attention
) -> Deletion:
    """Return the deletion curves of images [n, 3, h, w], whose logits `classify` gives.

    Pixels take their image's mean colour, the highest on the map first. The control is the same map
    with its cells shuffled. Random pixels would be no fair control: their grain upsets a network
    more than any lost region does.
    """
    explained = torch.tensor(attention.explained)[:, None]
    blank = images.mean((2, 3), keepdim=True).expand_as(images)
    rng = np.random.default_rng(0)

    def probability(shown: Tensor) -> Tensor:
        return classify(shown).softmax(1).cpu().gather(1, explained)

    whole, none = probability(images), probability(blank)

    def curve(cells: Values) -> Values:
        turns = _turns(cells.reshape(attention.maps.shape), images.shape[2:], rng).to(images.device)
        between = [probability(torch.where(turns < s, blank, images)) for s in DELETED[1:-1]]
        return torch.cat([whole, *between, none], 1).numpy()

    cells = attention.maps.reshape(len(images), -1)
    by_chance = [curve(rng.permuted(cells, axis=1)) for _ in range(_SHUFFLES)]
    return Deletion(curve(cells), np.mean(by_chance, axis=0))


def _turns(maps: Values, size: Sequence[int], rng: np.random.Generator) -> Tensor:
    """Return for each pixel [n, 1, h, w] the share of its image that is deleted before it."""
    # Where a map is flat, whole cells go in a random order, rather than rows from the top.
    ties = enlarged(torch.tensor(rng.random(maps.shape)), size).flatten(1).numpy()
    heights = enlarged(torch.tensor(maps), size).flatten(1).numpy()
    turns = np.lexsort((ties, -heights)).argsort(1) / heights.shape[1]
    return torch.tensor(turns, dtype=torch.float32).view(-1, 1, *size)


def windows(
    network: Probed,
    prefixed: Tensor,
    layer: int | None,
    numbers: NDArray[np.int64],
    signs: NDArray[np.int64],
    side: float,
) -> NDArray[np.float32]:
    """Return the top and left [n, 2] of the square in which each image's own unit fires most.

    They and `side` are shares of the image's side. With no `layer`, units are the head's inputs.
    """
    done = 0

    def work(batch: Tensor) -> Tensor:
        nonlocal done
        run = _MapPass(network, batch.detach().requires_grad_(), None)
        here = slice(done, done + len(batch))
        units = run.trace.features[:, None, :, None] if layer is None else run.trace.units[layer]
        own = units[torch.arange(len(batch)), :, numbers[here].tolist()]
        values = own[..., 0] if own.shape[-1] == 1 else torch.linalg.vector_norm(own, dim=-1)
        values = values * values.new_tensor(signs[here])[:, None]
        first = run.placeless(values.shape[1])
        if first < values.shape[1]:
            maps = run.on_grid(values[:, first:])
        elif grid := run.grid_behind(values.sum()):
            maps = (grid.values * grid.slopes).sum(3)
        else:
            maps = values.new_zeros(len(batch), 1, 1)
        done += len(batch)
        return _best_window(maps, side)

    with measuring(network), torch.enable_grad():
        return torch.cat(list(over_images(network, prefixed, work))).numpy()


def _best_window(maps: Tensor, side: float) -> Tensor:
    """Centre a window on each map's peak, within the image. A flat map gets the middle."""
    fine = enlarged(maps.detach().float().cpu(), (_PEAK_GRID, _PEAK_GRID))
    reach = _PEAK_GRID // 8  # so that one stray patch does not win
    smooth = F.avg_pool2d(fine[:, None], 2 * reach + 1, 1, reach, count_include_pad=False)
    peak = smooth.flatten(1).argmax(1)
    centres = (torch.stack([peak // _PEAK_GRID, peak % _PEAK_GRID], 1) + 0.5) / _PEAK_GRID
    centres[maps.flatten(1).amax(1).cpu() == maps.flatten(1).amin(1).cpu()] = 0.5
    return (centres - side / 2).clamp(0, 1 - side)
