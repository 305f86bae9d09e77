"""Convolutions for differences between passes: [h, w, images, ablations, channels].

A difference has no use for biases, so a frozen batch norm is only a scale on the weights.
"""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cas_core.extraction.scratch import Scratch
from cas_core.extraction.sparse import project
from cas_core.extraction.winograd import LARGEST_TILE, Winograd

# With fewer channels, transforming a tile costs more than the multiplications that it saves.
_FEWEST_CHANNELS = 96


class Convolution:
    """`norm(conv(x))` without its constant term. Its result may lie in the scratch's `slot`."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, scratch: Scratch, slot: str) -> None:
        assert norm.running_var is not None
        self.conv, self.scratch, self.slot = conv, scratch, slot
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        self.weight = (conv.weight * scale[:, None, None, None]).to(scratch.dtype)
        self._tiled: dict[torch.Size, Winograd] = {}

    def __call__(self, maps: Tensor, onto: Tensor | None = None) -> Tensor:
        """With `onto`, the result is added to that in place."""
        conv, stride, keep = self.conv, self.conv.stride[0], int(onto is not None)
        sides = [-(-side // stride) for side in maps.shape[:2]]
        shape = (*sides, *maps.shape[2:4], len(self.weight))
        out = self.scratch.take(self.slot, maps, *shape) if onto is None else onto
        plain = conv.dilation == (1, 1) and conv.groups == 1
        if plain and conv.kernel_size == (1, 1):
            read = maps[::stride, ::stride]
            if not keep and conv.out_channels < conv.in_channels:
                return project(read, self._taps[..., 0], out)
            out.flatten(0, 3).addmm_(read.flatten(0, 3), self._taps[..., 0], beta=keep)
            return out
        tile = max(t for t in range(1, LARGEST_TILE + 1) if sides[0] % t == sides[1] % t == 0)
        tiles_pay = tile > stride <= 2 and conv.in_channels >= _FEWEST_CHANNELS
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
        """What each tap of the kernel makes of each direction [m, channels]: [m, taps, outputs]."""
        return (
            (directions @ self._taps.flatten(1)).unflatten(1, self._taps.shape[1:]).mT.contiguous()
        )

    def of_rank_one(self, amounts: Tensor, responses: Tensor, onto: Tensor | None = None) -> Tensor:
        """The convolution of amounts [n, m, h, w] ⊗ directions, given their `responses`.

        It is not contiguous, unless it is added to `onto`.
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
        """[inputs, outputs, taps]."""
        return self.weight.flatten(2).transpose(0, 1).contiguous()
