"""Winograd's form of a padded 3 × 3 convolution, which torch's CPU kernels lack.

Along an axis, a tile of t outputs needs t + 2 products in place of 3t, or 2t + 1 at stride 2 (Lavin
and Gray, 2016). The weights are transformed once, so it pays where they are frozen: in the prefix,
in extraction, and in the blocks between adapters that train.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

# The rounding error grows with the tile; up to here it stays near 2e-5 of the result.
_LARGEST_TILE = 7
# With fewer channels, transforming a tile costs more than the multiplications that it saves.
FEWEST_CHANNELS = 96
_SMALLEST_TILE = 3  # a smaller one saves too few products
_LARGEST_WHOLE_MAP = 8  # at stride 2: beyond it, reading the weights costs more than is saved
# Transformed weights take up to nine times their room, which is half a gigabyte for so many.
_MOST_WEIGHTS = 14e6


class TileMatrices(NamedTuple):
    """Winograd's matrices for one axis: outputs are `result @ (kernel @ taps * data @ inputs)`."""

    data: Tensor
    kernel: Tensor
    result: Tensor


def _toom_cook(tile: int, taps: int) -> TileMatrices:
    """Return the matrices for `tile` outputs of a filter with `taps` taps.

    Its points are spread evenly over a half circle, in homogeneous coordinates. That keeps the
    Vandermonde matrices well conditioned, where the usual integers would not.
    """
    points = tile + taps - 1
    angles = torch.arange(points, dtype=torch.float64)[:, None] * math.pi / points

    def vandermonde(terms: int) -> Tensor:
        powers = torch.arange(terms)
        return angles.sin() ** powers * angles.cos() ** powers.flip(0)

    return TileMatrices(vandermonde(points).inverse().T, vandermonde(taps), vandermonde(tile).T)


def _one_tile(tile: int, stride: int) -> TileMatrices:
    """Return one tile's matrices. At stride 2, the middle tap alone sees the odd inputs."""
    if stride == 1:
        return _toom_cook(tile, 3)
    outer = _toom_cook(tile, 2)
    inputs, taps, outputs = (torch.eye(n, dtype=torch.float64) for n in (2 * tile + 1, 3, tile))
    return TileMatrices(
        torch.cat([outer.data @ inputs[::2], inputs[1::2]]),
        torch.cat([outer.kernel @ taps[::2], taps[1].expand(tile, 3)]),
        torch.cat([outer.result, outputs], 1),
    )


def _tiled_axis(one: TileMatrices, size: int, stride: int) -> tuple[Tensor, Tensor]:
    """Return `data` [points, tiles, size] and `result` [outputs, points, tiles] of a whole axis."""
    (points, span), step = one.data.shape, stride * len(one.result)
    tiles = math.ceil(size / step)
    data = one.data.new_zeros(points, tiles, tiles * step + 2)
    for tile in range(tiles):
        data[:, tile, tile * step : tile * step + span] = one.data
    result = torch.einsum("op,st->sopt", one.result, torch.eye(tiles, dtype=data.dtype))
    return data[:, :, 1 : size + 1], result.flatten(0, 1)


def largest_tile(height: int, width: int) -> int:
    """Return the side of the largest tile that divides a map."""
    return max(tile for tile in range(1, _LARGEST_TILE + 1) if height % tile == width % tile == 0)


class Scratch(threading.local):
    """Named buffers that one batch leaves to the next. Each thread has its own.

    A fresh tensor would cost a CPU a page fault every 4 kB.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._buffers: dict[str, Tensor] = {}

    def take(self, name: str, like: Tensor, *shape: int) -> Tensor:
        """Return a buffer of this shape, which is valid until the next call with this name."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)  # first, so that its memory can be used again
            self._buffers[name] = like.new_empty(size)
        return self._buffers[name][:size].view(shape)


class Winograd:
    """A 3 × 3 convolution by `taps` [inputs, outputs, 9] of maps [h, w, ..., inputs].

    `tile` must divide the output's sides. It has no gradient.
    """

    def __init__(self, taps: Tensor, size: torch.Size, tile: int, stride: int) -> None:
        one = _one_tile(tile, stride)
        kernel = torch.kron(one.kernel, one.kernel).to(taps)
        self._weights = (kernel @ taps.flatten(0, 1).T).view(-1, *taps.shape[:2])
        (down, _), (across, back) = (_tiled_axis(one, side, stride) for side in size)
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

        tile, points = self._up.shape
        strips = out.view(len(self._strips), tile, -1)
        for (rows, down), strip in zip(self._strips, strips, strict=True):
            # The first and the last step borrow the memory that is idle at the time.
            half = product("products", down, maps[rows].flatten(1)).view(points, maps.shape[1], -1)
            products = multiplied(product("spectra", self._across, half))
            half = product("spectra", self._back, products.view(points, self._back.shape[2], -1))
            strip.addmm_(self._up, half.flatten(1), beta=keep)


@contextmanager
def quick_convolutions(*parts: nn.Module) -> Iterator[None]:
    """Within the block, the frozen convolutions of these parts take Winograd's form if it pays.

    With gradients off, all count as frozen. Only a CPU gains, and only in float32.
    """
    scratch, weights = Scratch(torch.float32), 0
    with ExitStack() as undo:
        for module in nn.ModuleList(parts).modules():
            if isinstance(module, nn.Conv2d) and _may_be_tiled(module):
                weights += module.weight.numel()
                if weights <= _MOST_WEIGHTS:
                    vars(module)["forward"] = _TiledForward(module, scratch)
                    undo.callback(vars(module).pop, "forward")
        yield


def _may_be_tiled(conv: nn.Conv2d) -> bool:
    shape = conv.kernel_size, conv.padding, conv.dilation, conv.groups, conv.padding_mode
    return (
        type(conv) is nn.Conv2d
        and "forward" not in vars(conv)
        and shape == ((3, 3), (1, 1), (1, 1), 1, "zeros")
        and conv.stride in ((1, 1), (2, 2))
        and conv.in_channels >= FEWEST_CHANNELS
        and conv.bias is None
        and conv.weight.is_cpu
        and not (conv.weight.requires_grad and torch.is_grad_enabled())
    )


class _TiledForward:
    """A convolution's forward pass. A small map is one tile, and a larger one is cut into tiles."""

    def __init__(self, conv: nn.Conv2d, scratch: Scratch) -> None:
        self._conv, self._stride, self._scratch = conv, conv.stride[0], scratch
        self._preparing = threading.Lock()
        self._tiled: dict[int, Winograd] = {}  # by the map's side
        self._factors: dict[int, tuple[Tensor, Tensor, Tensor]] = {}

    def __call__(self, maps: Tensor) -> Tensor:
        side, width = maps.shape[-2:]
        if maps.ndim == 4 and side == width and not torch.is_autocast_enabled("cpu"):
            tile = math.ceil(side / self._stride)
            if _SMALLEST_TILE <= tile <= _LARGEST_TILE and side <= _LARGEST_WHOLE_MAP:
                return _as_batch(self._as_one_tile(maps, tile))
            tile = largest_tile(side, side)
            if tile >= _SMALLEST_TILE and self._stride == 1 and not maps.requires_grad:
                return _as_batch(self._by_tiles(maps, tile))
        return nn.Conv2d.forward(self._conv, maps)

    def _by_tiles(self, maps: Tensor, tile: int) -> Tensor:
        images, _, side, _ = maps.shape
        with self._preparing:
            if side not in self._tiled:
                taps = self._conv.weight.flatten(2).transpose(0, 1)
                self._tiled[side] = Winograd(taps, maps.shape[2:], tile, stride=1)
        outputs = maps.new_empty(side, side, images, self._conv.out_channels)
        self._tiled[side](maps.permute(2, 3, 0, 1).contiguous(), outputs, 0, self._scratch)
        return outputs

    def _as_one_tile(self, maps: Tensor, tile: int) -> Tensor:
        """This is three matrix products, so autograd gives the backward pass the same form."""
        images, channels, side, _ = maps.shape
        with self._preparing:
            if side not in self._factors:
                self._factors[side] = self._factorised(side, tile)
        data, weights, result = self._factors[side]
        spectra = data @ maps.permute(2, 3, 0, 1).reshape(side * side, -1)
        products = spectra.view(-1, images, channels) @ weights
        return (result @ products.flatten(1)).view(tile, tile, images, -1)

    def _factorised(self, side: int, tile: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return [points, side²], the weights [points, inputs, outputs], and [tile², points]."""
        one, weight = _one_tile(tile, self._stride), self._conv.weight
        along_an_axis = _tiled_axis(one, side, self._stride)[0][:, 0], one.kernel, one.result
        data, kernel, result = (
            torch.kron(x.contiguous(), x.contiguous()).to(weight) for x in along_an_axis
        )
        taps = weight.permute(2, 3, 1, 0).reshape(9, -1)
        return data, (kernel @ taps).view(len(kernel), weight.shape[1], -1), result


def _as_batch(maps: Tensor) -> Tensor:
    """Return maps [h, w, images, channels] as a layer takes them."""
    return maps.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
