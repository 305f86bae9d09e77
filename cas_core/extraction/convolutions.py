"""Convolutions for differences between two passes, laid out as [..., h, w, channels].

A difference has no use for biases, so a frozen batch norm is only a scale on the weights.
"""

import math
from functools import cache, cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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


class Convolution:
    """`norm(conv(x))` without its constant term."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, dtype: torch.dtype) -> None:
        assert norm.running_var is not None
        self.conv = conv
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        self.weight = (conv.weight * scale[:, None, None, None]).to(dtype)
        self._tiled_weights: dict[int, Tensor] = {}

    def __call__(self, maps: Tensor) -> Tensor:
        conv, (height, width) = self.conv, maps.shape[-3:-1]
        plain = conv.stride == conv.dilation == (1, 1) and conv.groups == 1
        tile = max(
            size for size in range(1, _LARGEST_TILE + 1) if height % size == width % size == 0
        )
        tiles_pay = (
            tile > 1 and conv.in_channels >= _FEWEST_CHANNELS and maps.dtype == torch.float32
        )
        batch = maps.flatten(0, -4)
        if plain and conv.kernel_size == (3, 3) and conv.padding == (1, 1) and tiles_pay:
            result = self._winograd(batch, tile)
        elif plain and conv.kernel_size == (1, 1):
            result = batch @ self.weight[:, :, 0, 0].T
        else:
            result = F.conv2d(
                batch.permute(0, 3, 1, 2),
                self.weight,
                None,
                conv.stride,
                conv.padding,
                conv.dilation,
                conv.groups,
            ).permute(0, 2, 3, 1)
        return result.unflatten(0, maps.shape[:-3])

    def responses(self, directions: Tensor) -> Tensor:
        """What each tap of the kernel makes of each direction [m, channels]: [m, taps, outputs]."""
        return (directions @ self._by_tap.flatten(1)).unflatten(1, self._by_tap.shape[1:])

    def of_rank_one(self, amounts: Tensor, responses: Tensor) -> Tensor:
        """The convolution of amounts [..., h, w] ⊗ a direction, given that one's `responses`."""
        conv = self.conv
        taps = torch.eye(responses.shape[-2], dtype=amounts.dtype, device=amounts.device)
        patches = F.conv2d(
            amounts.flatten(0, -3)[:, None],
            taps.view(-1, 1, *conv.kernel_size),
            None,
            conv.stride,
            conv.padding,
            conv.dilation,
        )
        result = patches.flatten(2).mT @ responses.flatten(0, -3)
        return result.view(*amounts.shape[:-2], *patches.shape[2:], -1)

    @cached_property
    def _by_tap(self) -> Tensor:
        return self.weight.flatten(2).permute(1, 2, 0).contiguous()

    def _winograd(self, maps: Tensor, tile: int) -> Tensor:
        """(tile + 2)² products for a tile and pair of channels, in place of 9 tile²."""
        count, height, width, channels = maps.shape
        data, kernel, result = (matrix.to(maps) for matrix in _transforms(tile))
        if tile not in self._tiled_weights:
            weights = kernel @ self.weight.flatten(2).permute(2, 1, 0).flatten(1)
            self._tiled_weights[tile] = weights.unflatten(1, (channels, -1))
        if height == width == tile:  # the border is all padding
            data = data.unflatten(1, (tile + 2, tile + 2))[:, 1:-1, 1:-1].flatten(1)
            tiles = maps.flatten(1, 2)
        else:
            padded = F.pad(maps, (0, 0, 1, 1, 1, 1))
            windows = padded.unfold(1, tile + 2, tile).unfold(2, tile + 2, tile)
            tiles = windows.movedim(3, -1).reshape(-1, (tile + 2) ** 2, channels)
        spectra = torch.bmm(data.expand(len(tiles), -1, -1), tiles)
        products = torch.bmm(spectra.transpose(0, 1), self._tiled_weights[tile])
        tiles = torch.bmm(result.expand(len(tiles), -1, -1), products.transpose(0, 1))
        grid = tiles.view(count, height // tile, width // tile, tile, tile, -1)
        return grid.transpose(2, 3).reshape(count, height, width, -1)
