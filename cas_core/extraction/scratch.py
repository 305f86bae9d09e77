"""Working memory that one batch of ablations leaves to the next."""

import math

import torch
from torch import Tensor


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
