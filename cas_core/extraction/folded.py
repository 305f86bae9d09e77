"""A plain ResNet's blocks with their batch norms folded in, as the fast path runs them."""

from typing import Any, NamedTuple

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn

from cas_core.extraction.convolutions import Convolution
from cas_core.extraction.scratch import Scratch
from cas_core.models.convnet import ConvNet
from cas_core.models.families import ByChannel
from cas_core.models.network import Network, Probed
from cas_core.models.taps import Adapter


class Block(NamedTuple):
    convolutions: list[Convolution]
    relus: list[nn.Module]  # one after each convolution; the last follows the shortcut's sum
    shortcut: Convolution | None


def _fold(block: Any, scratch: Scratch) -> Block | None:
    """None for a block with more in it than convolutions, batch norms and ReLUs."""
    if type(block) not in (BasicBlock, Bottleneck):
        return None
    plain = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity, nn.Sequential, type(block))
    if any(type(part) not in plain for part in block.modules()):
        return None
    numbers = (1, 2, 3) if type(block) is Bottleneck else (1, 2)
    pairs = [(getattr(block, f"conv{i}"), getattr(block, f"bn{i}")) for i in numbers]
    slots = [*(f"inner {i}" for i in numbers[:-1]), "stream"]
    return Block(
        [Convolution(*pair, scratch, slot) for pair, slot in zip(pairs, slots, strict=True)],
        [getattr(block, f"act{i}") for i in numbers],
        Convolution(block.downsample[-2], block.downsample[-1], scratch, f"stream {id(block)}")
        if block.downsample
        else None,
    )


class Folded:
    """A ResNet's weights as the fast path uses them, prepared once for all classes."""

    def __init__(self, network: Network, stages: list[list[Block]], scratch: Scratch) -> None:
        self.network, self.scratch = network, scratch
        self.dtype = scratch.dtype
        self.stages = stages  # stages[i] leads from layer i to layer i + 1
        adapters = [tap for tap in network.taps if isinstance(tap, Adapter)]
        # One for each layer, as [inputs, outputs]; none in a model without adapters.
        self.downs = [tap.down.weight.T.contiguous().to(self.dtype) for tap in adapters]
        self.ups = [tap.up.weight.T.contiguous().to(self.dtype) for tap in adapters]
        self.readout = network.head.weight
        if isinstance(network.projection, nn.Linear):
            self.readout = self.readout @ network.projection.weight

    @classmethod
    def of(cls, network: Probed, dtype: torch.dtype) -> "Folded | None":
        """None unless the network is a plain ResNet after its first site."""
        if not (isinstance(network, Network) and network.backbone.layout):
            return None
        model = network.backbone.model
        averaged = isinstance(model, ResNet) and model.global_pool.pool_type == "avg"
        if not (averaged or isinstance(model, ConvNet)):
            return None
        scratch = Scratch(dtype)
        later = network.backbone.sites[1:]
        stages = [
            [_fold(block, scratch) for block in site.stage if not isinstance(block, ByChannel)]
            for site in later
        ]
        if any(block is None for stage in stages for block in stage):
            return None
        return cls(network, [list(filter(None, stage)) for stage in stages], scratch)
