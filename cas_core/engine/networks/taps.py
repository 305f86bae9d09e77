"""Taps: the places where a network's units can be read and replaced.

A stream is a map [n, channels, h, w] or tokens [n, tokens, channels]. Units always have the shape
[n, positions, width, depth]; depth is a head's dimension, and 1 for a neuron or a channel.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cas_core.study.effects import UnitKind


def as_tokens(stream: Tensor) -> Tensor:
    """Return a stream as [n, positions, channels]."""
    return stream.flatten(2).mT if stream.ndim == 4 else stream


def shaped_like(stream: Tensor, tokens: Tensor) -> Tensor:
    """Return tokens in the shape of `stream`. This is the inverse of `as_tokens`."""
    if stream.ndim == 4:
        return tokens.unflatten(1, stream.shape[2:]).permute(0, 3, 1, 2)
    return tokens


def activation(units: Tensor) -> Tensor:
    """Return each unit's mean over positions [n, width]; for a head, of its output's norm."""
    values = units[..., 0] if units.shape[-1] == 1 else torch.linalg.vector_norm(units, dim=-1)
    return values.mean(1)


class Tap(nn.Module, ABC):
    """A part of a network that computes `write(stream, read(stream))`."""

    kind: ClassVar[UnitKind]
    width: int

    @abstractmethod
    def read(self, stream: Tensor) -> Tensor:
        """Return the units that this stream gives rise to."""

    @abstractmethod
    def write(self, stream: Tensor, units: Tensor) -> Tensor:
        """Return the stream that goes on when the units have these values."""

    def forward(self, stream: Tensor) -> Tensor:
        """Return the stream that goes on when no unit is changed."""
        return self.write(stream, self.read(stream))


class Adapter(Tap):
    """The bottleneck x + up(relu(down(x))) at every position. `up` starts at zero."""

    kind = "neuron"

    def __init__(self, channels: int, ratio: int) -> None:
        super().__init__()
        self.width = max(1, channels // ratio)
        self.down = nn.Linear(channels, self.width)
        self.up = nn.Linear(self.width, channels)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def read(self, stream: Tensor) -> Tensor:
        """Return the hidden neurons."""
        return self.down(as_tokens(stream).contiguous()).relu()[..., None]

    def write(self, stream: Tensor, units: Tensor) -> Tensor:
        """Add the neurons' projection to the stream."""
        return shaped_like(stream, self.up(units[..., 0]) + as_tokens(stream))


class Channels(Tap):
    """The channels of the stream itself."""

    kind = "channel"

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def read(self, stream: Tensor) -> Tensor:
        """Return the stream's channels as units."""
        return as_tokens(stream)[..., None]

    def write(self, stream: Tensor, units: Tensor) -> Tensor:
        """Return the units as the stream."""
        return shaped_like(stream, units[..., 0])


class Heads(Tap):
    """The attention half of a timm ViT block, tapped before its output projection.

    With `queries`, only that many leading tokens attend and go on: after the last block, nothing
    but the class token is read.
    """

    kind = "head"

    def __init__(self, block: Any, queries: int | None = None) -> None:
        super().__init__()
        self.block = block
        self.queries = queries
        self.width = block.attn.num_heads

    def read(self, stream: Tensor) -> Tensor:
        """Return each head's output."""
        attention, tokens = self.block.attn, self.block.norm1(stream)
        if self.queries and isinstance(attention.k_norm, nn.Identity):
            return self._read_for_few(tokens)
        return self.attend(attention.qkv(tokens))

    def attend(self, qkv: Tensor) -> Tensor:
        """Return each head's output, from the tokens' joint queries, keys and values."""
        attention = self.block.attn
        query, key, value = qkv.unflatten(2, (3, self.width, -1)).permute(2, 0, 3, 1, 4)
        query = attention.q_norm(query[:, :, : self.queries])
        return F.scaled_dot_product_attention(query, attention.k_norm(key), value).transpose(1, 2)

    def _read_for_few(self, tokens: Tensor) -> Tensor:
        """Carry the few queries to the tokens, and project what they gather: no keys or values.

        The keys' bias shifts all of a query's scores alike, so it drops out.
        """
        attention = self.block.attn
        _, to_key, to_value = attention.qkv.weight.unflatten(0, (3, self.width, -1))
        query = attention.qkv(tokens[:, : self.queries]).unflatten(2, (3, self.width, -1))[:, :, 0]
        probes = torch.einsum("nqhd,hdc->nqhc", attention.q_norm(query) * attention.scale, to_key)
        shares = (probes.flatten(1, 2) @ tokens.mT).softmax(-1)
        units = torch.einsum("nqhc,hdc->nqhd", (shares @ tokens).view_as(probes), to_value)
        bias = attention.qkv.bias
        return units if bias is None else units + bias.view(3, self.width, -1)[2]

    def write(self, stream: Tensor, units: Tensor) -> Tensor:
        """Add the heads' projection to the stream."""
        attention = self.block.attn
        update = attention.proj(attention.norm(units.flatten(2)))
        return stream[:, : self.queries] + self.block.ls1(update)
