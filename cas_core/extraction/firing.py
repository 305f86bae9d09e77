"""Where in an image a unit fires.

A unit with positions has its own map. One that lies on a class token, or behind the pooling, has
none, and is traced back to the patches by their activations times its gradient there.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from cas_core.extraction.attention import Pass, enlarged
from cas_core.extraction.measuring import measuring, over_images
from cas_core.models.network import Probed

_GRID = 32


def windows(
    network: Probed,
    prefixed: Tensor,
    layer: int | None,
    numbers: NDArray[np.int64],
    signs: NDArray[np.int64],
    side: float,
) -> NDArray[np.float32]:
    """The top and left [n, 2] of the square in which each image's own unit fires most.

    They and `side` are shares of the image's side. With no `layer`, units are the head's inputs.
    """
    done = 0

    def work(batch: Tensor) -> Tensor:
        nonlocal done
        run = Pass(network, batch.detach().requires_grad_(), None)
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
    """It is centred on the peak, as far as the image allows. A flat map gets the middle."""
    fine = enlarged(maps.detach().float().cpu(), (_GRID, _GRID))
    reach = _GRID // 8  # so that one stray patch does not win
    smooth = F.avg_pool2d(fine[:, None], 2 * reach + 1, 1, reach, count_include_pad=False)
    peak = smooth.flatten(1).argmax(1)
    centres = (torch.stack([peak // _GRID, peak % _GRID], 1) + 0.5) / _GRID
    centres[maps.flatten(1).amax(1).cpu() == maps.flatten(1).amin(1).cpu()] = 0.5
    return (centres - side / 2).clamp(0, 1 - side)
