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

from cas_core.engine.winograd import FEWEST_CHANNELS, LARGEST_TILE, one_tile, tiled_axis

# The costs of one sparse product on a CPU, in multiply-adds: to call it, and to fetch a weight.
_CALL_COST = 600_000
_FETCH_COST = 50
# Looking for the open channels has a cost too, which a smaller product cannot win back.
_SMALLEST_SPARSE_PRODUCT = 12 * _CALL_COST


class Scratch:
    """Named buffers that one batch of ablations leaves to the next.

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


class Winograd:
    """A 3 × 3 convolution by `taps` [inputs, outputs, 9]. `tile` must divide the output's sides."""

    def __init__(self, taps: Tensor, size: torch.Size, tile: int, stride: int) -> None:
        one = one_tile(tile, stride)
        kernel = torch.kron(one.kernel, one.kernel).to(taps)
        self._weights = (kernel @ taps.flatten(0, 1).T).view(-1, *taps.shape[:2])
        (down, _), (across, back) = (tiled_axis(one, side, stride) for side in size)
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
        tile = max(t for t in range(1, LARGEST_TILE + 1) if sides[0] % t == sides[1] % t == 0)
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
