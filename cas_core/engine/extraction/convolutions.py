"""Convolutions of the difference between an ablated pass and the intact one.

Maps have the shape [h, w, images, ablations, channels]. With positions first, every step below is
one plain matrix product into reused memory, and nothing is padded or copied.

1. A difference has no use for biases, so a frozen batch norm is only a scale on the weights.
2. A padded 3 × 3 convolution takes Winograd's form (`winograd.py`).
3. After a ReLU, a difference is zero wherever the intact input was well below zero. All ablations
   of one image so share nearly the same few open channels at each position, about a tenth of them
   at the end of ResNet-50. A 1 × 1 convolution that narrows skips the others.
"""

import math
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cas_core.engine.winograd import FEWEST_CHANNELS, Scratch, Winograd, largest_tile

# The costs of one sparse product on a CPU, in multiply-adds: to call it, and to fetch a weight.
_CALL_COST = 600_000
_FETCH_COST = 50
# Looking for the open channels has a cost too, which a smaller product cannot win back.
_SMALLEST_SPARSE_PRODUCT = 12 * _CALL_COST


def project(difference: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    """Write `difference @ weight` to `out`, skipping closed channels where that is cheaper.

    `difference` is [..., ablations, channels], and `weight` must be contiguous.
    """
    ablations, channels = difference.shape[-2:]
    dense_cost = ablations * weight.numel()
    if difference.device.type != "cpu" or dense_cost < _SMALLEST_SPARSE_PRODUCT:
        return torch.matmul(difference, weight, out=out)
    cells = difference.reshape(-1, ablations, channels)
    is_open = (cells.amax(1) != 0) | (cells.amin(1) != 0)
    counts = is_open.sum(1).tolist()
    share = sum(counts) / is_open.numel()
    if _CALL_COST + share * (ablations + _FETCH_COST) * weight.numel() > dense_cost:
        return torch.matmul(difference, weight, out=out)
    results = out.view(len(cells), ablations, -1)
    channels_of = is_open.nonzero()[:, 1].split(counts)
    for cell, chosen, result in zip(cells, channels_of, results, strict=True):
        values = cell.gather(1, chosen.expand(ablations, -1))
        torch.mm(values, weight.index_select(0, chosen), out=result)
    return out


class Convolution:
    """A convolution and its frozen batch norm as one linear map, without the constant term."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, scratch: Scratch, slot: str) -> None:
        assert norm.running_var is not None
        self.conv, self.scratch, self.slot = conv, scratch, slot
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        self.weight = (conv.weight * scale[:, None, None, None]).to(scratch.dtype)
        self._tiled: dict[torch.Size, Winograd] = {}

    def __call__(self, maps: Tensor, onto: Tensor | None = None) -> Tensor:
        """Return the convolution, in the scratch buffer `slot` or added to `onto` in place."""
        conv, stride, keep = self.conv, self.conv.stride[0], int(onto is not None)
        sides = [math.ceil(side / stride) for side in maps.shape[:2]]
        shape = (*sides, *maps.shape[2:4], len(self.weight))
        out = self.scratch.take(self.slot, maps, *shape) if onto is None else onto
        plain = conv.dilation == (1, 1) and conv.groups == 1
        if plain and conv.kernel_size == (1, 1):
            read = maps[::stride, ::stride]
            if not keep and conv.out_channels < conv.in_channels:
                return project(read, self._taps[..., 0], out)
            out.flatten(0, 3).addmm_(read.flatten(0, 3), self._taps[..., 0], beta=keep)
            return out
        tile = largest_tile(*sides)
        tiles_pay = tile > stride <= 2 and conv.in_channels >= FEWEST_CHANNELS
        precise = maps.dtype == torch.float32
        if plain and conv.kernel_size == (3, 3) and tiles_pay and precise:
            if (size := maps.shape[:2]) not in self._tiled:
                self._tiled[size] = Winograd(self._taps, size, tile, stride)
            self._tiled[size](maps, out, keep, self.scratch)
            return out
        batch = maps.flatten(2, 3).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
        result = self._slide(batch, self.weight, conv.groups).permute(2, 3, 0, 1).view(shape)
        return out.add_(result) if keep else out.copy_(result)

    def responses(self, directions: Tensor) -> Tensor:
        """Return each kernel tap's response to directions [m, channels], as [m, taps, outputs]."""
        responses = directions @ self._taps.flatten(1)
        return responses.unflatten(1, self._taps.shape[1:]).mT.contiguous()

    def of_rank_one(self, amounts: Tensor, responses: Tensor, onto: Tensor | None = None) -> Tensor:
        """Return the convolution of amounts [n, m, h, w] ⊗ directions, given their `responses`.

        The result is not contiguous, unless it is added to `onto`.
        """
        taps = torch.eye(responses.shape[2], dtype=amounts.dtype, device=amounts.device)
        patches = self._slide(
            amounts.flatten(0, 1)[:, None], taps.view(-1, 1, *self.conv.kernel_size)
        )
        shape = (*patches.shape[2:], *amounts.shape[:2], -1)
        if onto is not None and len(taps) == 1:
            return onto.addcmul_(patches.permute(2, 3, 0, 1).view(shape), responses[:, :, 0])
        patches, responses = patches.flatten(2).mT, responses.flatten(0, 1)
        result = self.scratch.take("products", amounts, *patches.shape[:2], len(self.weight))
        result = torch.bmm(patches, responses, out=result).transpose(0, 1).view(shape)
        return result if onto is None else onto.add_(result)

    def _slide(self, batch: Tensor, weight: Tensor, groups: int = 1) -> Tensor:
        conv = self.conv
        return F.conv2d(batch, weight, None, conv.stride, conv.padding, conv.dilation, groups)

    @cached_property
    def _taps(self) -> Tensor:
        """The weights as [inputs, outputs, taps]."""
        return self.weight.flatten(2).transpose(0, 1).contiguous()
