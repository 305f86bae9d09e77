"""A feed: some images as the input of a network, which is their prefix activations."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cas_core.feeds.flow import ahead, halving
from cas_core.feeds.shards import ShardedArray


def as_images(pixels: Tensor) -> Tensor:
    """Bytes [n, h, w, 3] as floats [n, 3, h, w] in 0..1."""
    return pixels.permute(0, 3, 1, 2).float() / 255


class Feed:
    """Float32 prefix activations on the device, indexed by position in the feed's rows."""

    def __init__(self, activations: ShardedArray) -> None:
        self._stored = activations

    def __len__(self) -> int:
        return len(self._stored)

    def take(self, indices: ArrayLike) -> Tensor:
        return self._finish(self._stored.gather(indices))

    @torch.no_grad()
    def apply(
        self, function: Callable[[Tensor], Tensor], size: int, indices: ArrayLike | None = None
    ) -> Tensor:
        """`function` of every image, or of those at the distinct `indices`, in the rows' order.

        Each shard is read once, and a batch that runs out of memory is halved.
        """
        order = self._stored.stored_order()
        if indices is not None:
            order = order[np.isin(order, indices)]
        results = torch.cat([halving(function, batch) for batch in self._stream(order, size)])
        return results[np.argsort(order)]

    def _stream(self, order: NDArray[np.int64], size: int) -> Iterator[Tensor]:
        pieces = (order[start : start + size] for start in range(0, len(order), size))
        return map(self._finish, self._gather_each(pieces))

    def _gather_each(self, pieces: Iterator[NDArray[np.int64]]) -> Iterator[Tensor]:
        return map(self._stored.gather, pieces)

    def _finish(self, stored: Tensor) -> Tensor:
        return stored.float()


class PixelFeed(Feed):
    """Keeps decoded pixels, and runs the prefix on them each time."""

    def __init__(self, pixels: ShardedArray, prefix: Callable[[Tensor], Tensor]) -> None:
        super().__init__(pixels)
        self._prefix = prefix

    def _gather_each(self, pieces: Iterator[NDArray[np.int64]]) -> Iterator[Tensor]:
        return ahead(self._stored.gather, pieces)

    @torch.no_grad()
    def _finish(self, stored: Tensor) -> Tensor:
        return halving(self._prefix, as_images(stored))
