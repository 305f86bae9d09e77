"""Winograd's form of a padded 3 × 3 convolution, on maps [h, w, images, ablations, channels].

Along an axis, a tile of t outputs takes t + 2 products in place of 3t, or 2t + 1 at stride 2.
With positions first, each step is one plain matrix product, and nothing is padded or copied.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cas_core.extraction.scratch import Scratch

# The rounding error grows with the tile; up to here it stays near 2e-5 of the result.
LARGEST_TILE = 7


class _Axis(NamedTuple):
    """Outputs are `result @ ((kernel @ taps) * (data @ inputs))`."""

    data: Tensor
    kernel: Tensor
    result: Tensor


def _toom_cook(tile: int, taps: int) -> _Axis:
    """Points spread evenly over a half circle, in homogeneous coordinates, keep the Vandermonde
    matrices well conditioned, where the usual integers would not.
    """
    points = tile + taps - 1
    angles = torch.arange(points, dtype=torch.float64)[:, None] * math.pi / points

    def vandermonde(terms: int) -> Tensor:
        powers = torch.arange(terms)
        return angles.sin() ** powers * angles.cos() ** powers.flip(0)

    return _Axis(vandermonde(points).inverse().T, vandermonde(taps), vandermonde(tile).T)


def _one_tile(tile: int, stride: int) -> _Axis:
    """At stride 2, the outer taps see the even inputs and the middle one the odd."""
    if stride == 1:
        return _toom_cook(tile, 3)
    outer = _toom_cook(tile, 2)
    inputs, taps, outputs = (torch.eye(n, dtype=torch.float64) for n in (2 * tile + 1, 3, tile))
    return _Axis(
        torch.cat([outer.data @ inputs[::2], inputs[1::2]]),
        torch.cat([outer.kernel @ taps[::2], taps[1].expand(tile, 3)]),
        torch.cat([outer.result, outputs], 1),
    )


def _tiled(one: _Axis, size: int, stride: int) -> tuple[Tensor, Tensor]:
    """`data` [points, tiles, size] and `result` [outputs, points, tiles] of a whole axis."""
    (points, span), step = one.data.shape, stride * len(one.result)
    tiles = math.ceil(size / step)
    data = one.data.new_zeros(points, tiles, tiles * step + 2)
    for tile in range(tiles):
        data[:, tile, tile * step : tile * step + span] = one.data
    result = torch.einsum("op,st->sopt", one.result, torch.eye(tiles, dtype=data.dtype))
    return data[:, :, 1 : size + 1], result.flatten(0, 1)


class Winograd:
    """For `taps` [inputs, outputs, 9], and maps whose outputs `tile` divides."""

    def __init__(self, taps: Tensor, size: torch.Size, tile: int, stride: int) -> None:
        one = _one_tile(tile, stride)
        kernel = torch.kron(one.kernel, one.kernel).to(taps)
        self._weights = (kernel @ taps.flatten(0, 1).T).view(-1, *taps.shape[:2])
        (down, _), (across, back) = (_tiled(one, side, stride) for side in size)
        self._whole = None
        if tuple(size) == (tile, tile) and stride == 1:  # one product does both axes
            pairs = ((down[:, 0], across[:, 0]), (one.result, one.result))
            self._whole = [torch.kron(a.contiguous(), b.contiguous()).to(taps) for a, b in pairs]
        # For each strip of tiles, the rows that it reads and their transform.
        reads = [
            slice(max(0, stride * tile * strip - 1), stride * (tile * (strip + 1) - 1) + 2)
            for strip in range(down.shape[1])
        ]
        self._strips = [(r, down[:, i, r].contiguous().to(taps)) for i, r in enumerate(reads)]
        self._across = across.flatten(0, 1).contiguous().to(taps).expand(len(down), -1, -1)
        self._back = back.flatten(1).contiguous().to(taps).expand(len(down), -1, -1)
        self._up = one.result.contiguous().to(taps)

    def __call__(self, maps: Tensor, out: Tensor, keep: int, scratch: Scratch) -> None:
        """Set `out` to `keep` × itself plus the convolution."""

        def product(name: str, left: Tensor, right: Tensor) -> Tensor:
            into = scratch.take(name, maps, *left.shape[:-1], right.shape[-1])
            return torch.matmul(left, right, out=into)

        def multiplied(spectra: Tensor) -> Tensor:
            by_point = spectra.view(len(self._weights), -1, maps.shape[-1])
            return product("products", by_point, self._weights)

        if self._whole:
            data, result = self._whole
            products = multiplied(product("spectra", data, maps.reshape(data.shape[1], -1)))
            out.view(len(result), -1).addmm_(result, products.flatten(1), beta=keep)
            return
        tile, points = self._up.shape
        strips = out.view(len(self._strips), tile, -1)
        for (rows, down), strip in zip(self._strips, strips, strict=True):
            # The first and the last step borrow the memory that is idle at the time.
            half = product("products", down, maps[rows].flatten(1)).view(points, maps.shape[1], -1)
            products = multiplied(product("spectra", self._across, half))
            half = product("spectra", self._back, products.view(points, self._back.shape[2], -1))
            strip.addmm_(self._up, half.flatten(1), beta=keep)
