"""Convolutions for differences between passes: [h, w, images, ablations, channels].

With positions first, every step of Winograd's form is one plain matrix product.
A difference has no use for biases, so a frozen batch norm is only a scale on the weights.
"""

import math
from functools import cache, cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cas_core.extraction.sparse import project

# Winograd's rounding error grows with the tile; up to here it stays near 2e-5 of the result.
_LARGEST_TILE = 7
# With fewer channels, transforming a tile costs more than the multiplications that it saves.
_FEWEST_CHANNELS = 96


@cache
def _transforms(tile: int) -> tuple[Tensor, Tensor, Tensor]:
    """Winograd's F(tile × tile, 3 × 3) as matrices for the input, the kernel and the output.

    Toom-Cook in homogeneous coordinates: points spread evenly over a half circle keep the
    Vandermonde matrices well conditioned, where the usual integers would not.
    """
    angles = torch.arange(tile + 2, dtype=torch.float64)[:, None] * math.pi / (tile + 2)

    def vandermonde(terms: int) -> Tensor:
        powers = torch.arange(terms)
        return angles.sin() ** powers * angles.cos() ** powers.flip(0)

    factors = (vandermonde(tile + 2).inverse().T, vandermonde(3), vandermonde(tile).T)
    data, kernel, result = (torch.kron(f.contiguous(), f.contiguous()) for f in factors)
    return data, kernel, result


class Scratch:
    """The precision, and scratch memory that all convolutions share.

    Large fresh tensors cost a CPU a page fault every 4 kB, a third of the time here.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._buffers: dict[str, Tensor] = {}

    def take(self, name: str, like: Tensor, *shape: int) -> Tensor:
        """Memory that lasts until the next call with this name."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = like.new_empty(size)
        return self._buffers[name][:size].view(shape)


class Convolution:
    """`norm(conv(x))` without its constant term. Its result may lie in the scratch's `slot`."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, scratch: Scratch, slot: str) -> None:
        assert norm.running_var is not None
        self.conv, self.scratch, self.slot = conv, scratch, slot
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        self.weight = (conv.weight * scale[:, None, None, None]).to(scratch.dtype)
        self._tiled_weights: dict[int, Tensor] = {}

    def __call__(self, maps: Tensor) -> Tensor:
        conv, (height, width) = self.conv, maps.shape[:2]
        plain = conv.stride == conv.dilation == (1, 1) and conv.groups == 1
        if plain and conv.kernel_size == (1, 1):
            return project(maps, self._by_tap[:, 0], self._result_for(maps))
        tile = max(t for t in range(1, _LARGEST_TILE + 1) if height % t == width % t == 0)
        tiles_pay = tile > 1 and conv.in_channels >= _FEWEST_CHANNELS
        precise = maps.dtype == torch.float32
        if plain and conv.kernel_size == (3, 3) and tiles_pay and precise:
            return self._winograd(maps, tile)
        batch = maps.flatten(2, 3).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
        result = self._slide(batch, self.weight, conv.groups)
        return result.permute(2, 3, 0, 1).unflatten(2, maps.shape[2:4]).contiguous()

    def responses(self, directions: Tensor) -> Tensor:
        """What each tap of the kernel makes of each direction [m, channels]: [m, taps, outputs]."""
        return (directions @ self._by_tap.flatten(1)).unflatten(1, self._by_tap.shape[1:])

    def of_rank_one(self, amounts: Tensor, responses: Tensor) -> Tensor:
        """The convolution of amounts [n, m, h, w] ⊗ directions, given their `responses`."""
        taps = torch.eye(responses.shape[2], dtype=amounts.dtype, device=amounts.device)
        patches = self._slide(
            amounts.flatten(0, 1)[:, None], taps.view(-1, 1, *self.conv.kernel_size)
        )
        result = patches.flatten(2).mT @ responses.flatten(0, 1)
        return result.transpose(0, 1).contiguous().view(*patches.shape[2:], *amounts.shape[:2], -1)

    def _result_for(self, maps: Tensor) -> Tensor:
        return self.scratch.take(self.slot, maps, *maps.shape[:4], len(self.weight))

    def _slide(self, batch: Tensor, weight: Tensor, groups: int = 1) -> Tensor:
        conv = self.conv
        return F.conv2d(batch, weight, None, conv.stride, conv.padding, conv.dilation, groups)

    @cached_property
    def _by_tap(self) -> Tensor:
        return self.weight.flatten(2).permute(1, 2, 0).contiguous()

    def _winograd(self, maps: Tensor, tile: int) -> Tensor:
        """(tile + 2)² products for a tile and pair of channels, in place of 9 tile²."""
        height, width, *_, channels = maps.shape
        data, kernel, result = (matrix.to(maps) for matrix in _transforms(tile))
        if tile not in self._tiled_weights:
            weights = kernel @ self.weight.flatten(0, 1).flatten(1).T
            self._tiled_weights[tile] = weights.unflatten(1, (-1, channels)).mT
        if height == width == tile:  # the border is all padding
            data = data.unflatten(1, (tile + 2, tile + 2))[:, 1:-1, 1:-1].flatten(1)
            tiles = maps.reshape(tile**2, -1)
        else:
            padded = F.pad(maps.flatten(2), (0, 0, 1, 1, 1, 1))
            windows = padded.unfold(0, tile + 2, tile).unfold(1, tile + 2, tile)
            tiles = windows.permute(3, 4, 0, 1, 2).reshape((tile + 2) ** 2, -1)
        points, rows = len(data), tiles.shape[1] // channels
        spectra = self.scratch.take("spectra", maps, points, rows, channels)
        products = self.scratch.take("products", maps, points, rows, len(self.weight))
        torch.mm(data, tiles, out=spectra.flatten(1))
        torch.bmm(spectra, self._tiled_weights[tile], out=products)
        tiles = torch.mm(result, products.flatten(1), out=self._result_for(maps).view(tile**2, -1))
        grid = tiles.view(tile, tile, height // tile, width // tile, -1)
        return grid.permute(2, 0, 3, 1, 4).reshape(*maps.shape[:4], -1)
