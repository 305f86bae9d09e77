"""Winograd's form of a padded 3 × 3 convolution, which torch's CPU kernels lack.

Along an axis, a tile of t outputs needs t + 2 products in place of 3t, or 2t + 1 at stride 2 (Lavin
and Gray, 2016). The weights are transformed once, so it pays where they are frozen: in extraction,
and in the blocks between adapters that train.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

# The rounding error grows with the tile; up to here it stays near 2e-5 of the result.
LARGEST_TILE = 7
# With fewer channels, transforming a tile costs more than the multiplications that it saves.
FEWEST_CHANNELS = 96
_SMALLEST_TILE = 3  # of a whole map. On a smaller one, most of a kernel meets the padding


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


def one_tile(tile: int, stride: int) -> TileMatrices:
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


def tiled_axis(one: TileMatrices, size: int, stride: int) -> tuple[Tensor, Tensor]:
    """Return `data` [points, tiles, size] and `result` [outputs, points, tiles] of a whole axis."""
    (points, span), step = one.data.shape, stride * len(one.result)
    tiles = math.ceil(size / step)
    data = one.data.new_zeros(points, tiles, tiles * step + 2)
    for tile in range(tiles):
        data[:, tile, tile * step : tile * step + span] = one.data
    result = torch.einsum("op,st->sopt", one.result, torch.eye(tiles, dtype=data.dtype))
    return data[:, :, 1 : size + 1], result.flatten(0, 1)


@contextmanager
def quick_convolutions(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Within the block, the frozen convolutions among `modules` take a small map as one tile.

    Only a CPU gains, and only in float32. Autograd gives the backward pass the same form.
    """
    with ExitStack() as undo:
        for module in modules:
            if isinstance(module, nn.Conv2d) and _may_be_tiled(module):
                vars(module)["forward"] = _AsOneTile(module)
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
        and not conv.weight.requires_grad
    )


class _AsOneTile:
    """A convolution's forward pass, as three matrix products."""

    def __init__(self, conv: nn.Conv2d) -> None:
        self._conv, self._stride = conv, conv.stride[0]
        self._factors: dict[int, tuple[Tensor, Tensor, Tensor]] = {}  # by the map's side

    def __call__(self, maps: Tensor) -> Tensor:
        images, channels, side, width = maps.shape
        tile = math.ceil(side / self._stride)
        fits = side == width and _SMALLEST_TILE <= tile <= LARGEST_TILE
        if not fits or torch.is_autocast_enabled("cpu"):
            return nn.Conv2d.forward(self._conv, maps)
        if side not in self._factors:
            self._factors[side] = self._factorised(side, tile)
        data, weights, result = self._factors[side]
        spectra = data @ maps.permute(2, 3, 0, 1).reshape(side * side, -1)
        products = spectra.view(-1, images, channels) @ weights
        outputs = (result @ products.flatten(1)).view(tile, tile, images, -1)
        return outputs.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)

    def _factorised(self, side: int, tile: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return [points, side²], the weights [points, inputs, outputs], and [tile², points]."""
        one, weight = one_tile(tile, self._stride), self._conv.weight
        along_an_axis = tiled_axis(one, side, self._stride)[0][:, 0], one.kernel, one.result
        data, kernel, result = (
            torch.kron(x.contiguous(), x.contiguous()).to(weight) for x in along_an_axis
        )
        taps = weight.permute(2, 3, 1, 0).reshape(9, -1)
        return data, (kernel @ taps).view(len(kernel), weight.shape[1], -1), result
