"""Working memory that one batch of ablations leaves to the next.

Matrix products that skip the channels a ReLU has closed.

After a ReLU a difference is zero wherever the intact input was well below zero, so all ablations
of one image share nearly the same few open channels at each position: about a tenth of them at the
end of ResNet-50.

Winograd's form of a padded 3 × 3 convolution, on maps [h, w, images, ablations, channels].

Along an axis, a tile of t outputs takes t + 2 products in place of 3t, or 2t + 1 at stride 2.
With positions first, each step is one plain matrix product, and nothing is padded or copied.

Convolutions for differences between passes: [h, w, images, ablations, channels].

A difference has no use for biases, so a frozen batch norm is only a scale on the weights.
"""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# The costs of one sparse product on a CPU, in multiply-adds: to call it, and to fetch a weight.
_CALL_COST = 600_000
_FETCH_COST = 50


# The rounding error grows with the tile; up to here it stays near 2e-5 of the result.
LARGEST_TILE = 7


# With fewer channels, transforming a tile costs more than the multiplications that it saves.
_FEWEST_CHANNELS = 96


class Scratch:
    """The precision, and memory by name. Fresh tensors cost a CPU a page fault every 4 kB."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._buffers: dict[str, Tensor] = {}

    def take(self, name: str, like: Tensor, *shape: int) -> Tensor:
        """Memory that lasts until the next call with this name."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)  # first, so that its memory can be used again
            self._buffers[name] = like.new_empty(size)
        return self._buffers[name][:size].view(shape)


def project(difference: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    """`difference @ weight`, for [..., ablations, channels] and a contiguous weight."""
    ablations, channels = difference.shape[-2:]
    dense_cost = ablations * weight.numel()
    if difference.device.type != "cpu" or dense_cost < 12 * _CALL_COST:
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
