"""A map of at least 14 × 14 cells: LayerCAM of an earlier stage, within what Grad-CAM marks.

1. Take the last activations A that have 14 rows or more and that nothing bypasses.
2. Their LayerCAM (Jiang et al., IEEE TIP 30, 2021) is relu(Σ_c relu(∂logit/∂A_pc) · A_pc).
3. That finds the detail, but much the same for every class. So the map is its geometric mean with
   the enlarged Grad-CAM.
4. A ViT has no stage finer than its patches. Where the grid is still too coarse, the image is moved
   by fractions of a cell, and the maps of those copies are interleaved.
"""

import math
from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from cas_core.extraction.attention import Grid, Pass, attention_over, enlarged
from cas_core.metrics.attention import Attention
from cas_core.models.calls import Call, bottlenecks, first_tensor, recording
from cas_core.models.network import Network
from cas_core.models.sites import View, view_of
from cas_core.models.taps import as_tokens

LEAST_ROWS = 14
_MOST_SHIFTS = 4  # along each axis; each pair of them costs a pass
_PASS_COPIES = 200  # all that a pass from the pixels keeps, as a multiple of its images


def layer_cam(network: Network, images: Tensor, cls: int | None = None) -> Attention:
    """Maps of class `cls`, or of each image's predicted class, for images [n, 3, h, w] in 0..1."""

    def draw(batch: Tensor) -> tuple[Pass, Tensor]:
        run, maps = _fine_maps(network, batch, cls)
        rows = maps.shape[1]
        if (shifts := min(math.ceil(LEAST_ROWS / rows), _MOST_SHIFTS)) == 1:
            return run, maps
        offsets = [((shift + 0.5) / shifts - 0.5) / rows for shift in range(shifts)]
        copies = (_moved(batch, *offset) for offset in product(offsets, offsets))
        each = [_fine_maps(network, copy, run.explained)[1] for copy in copies]
        return run, F.pixel_shuffle(torch.stack(each, 1), shifts)[:, 0]

    return attention_over(network, images, draw, _PASS_COPIES)


def _fine_maps(network: Network, images: Tensor, cls: Tensor | int | None) -> tuple[Pass, Tensor]:
    images = images.detach().requires_grad_().clone()
    with recording(network.backbone.model) as calls:
        run = Pass(network, network.backbone.prefix(images), cls)
    fine = last = run.last_grid()
    for output, view in _stage_ends(network, run, calls, images):
        if fine.values.shape[1] >= LEAST_ROWS:
            break
        values = _on_grid(run, view.stream(output))
        # As many cells as pixels: that is the image itself, on its way in.
        if fine.values.shape[1] < values.shape[1] == values.shape[2] < network.backbone.input_size:
            (slopes,) = torch.autograd.grad(run.logit, output, retain_graph=True)
            fine = Grid(values, _on_grid(run, view.stream(slopes)))
    detail = (fine.slopes.relu() * fine.values).sum(3).relu()
    region = enlarged(last.grad_cam().relu(), detail.shape[1:])
    return run, (detail * region).sqrt().detach()


def _stage_ends(
    network: Network, run: Pass, calls: list[Call], images: Tensor
) -> Iterator[tuple[Tensor, View]]:
    """The maps and tokens that carry all of the image's way to the logit, the last first."""
    unavoidable = bottlenecks([run.logit.grad_fn], images.grad_fn)
    for call in reversed(calls):
        view = call.node in unavoidable and view_of(network.backbone.model, call, len(images))
        if view and (output := first_tensor(call.output)) is not None and output.ndim > 2:
            positions = as_tokens(view.stream(output)).shape[1]
            if run.placeless(positions) < positions:
                yield output, view


def _on_grid(run: Pass, stream: Tensor) -> Tensor:
    """[n, rows, columns, channels], without class and register tokens."""
    if stream.ndim == 4:
        return stream.movedim(1, 3)
    return run.on_grid(stream[:, run.placeless(stream.shape[1]) :])


def _moved(images: Tensor, down: float, right: float) -> Tensor:
    """Each pixel shows what lay that share of the image below and to the right. Edges repeat."""
    for axis, share in ((2, down), (3, right)):
        size = images.shape[axis]
        sources = torch.arange(size, device=images.device) + round(share * size)
        images = images.index_select(axis, sources.clamp(0, size - 1))
    return images
