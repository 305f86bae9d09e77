"""The fast path for ResNets, which follows only the difference that an ablation makes.

1. Replacing a unit moves its site by a rank-one term, amounts [h, w] ⊗ the unit's direction. The
   next convolution needs only each tap's response to that direction.
2. Further on the difference is dense, and goes through the linear maps of `convolutions.py`.
3. A ReLU acts on the difference given its intact input, exactly or to first order.
4. The last adapter is pooled before it is projected, so its own units need no pass at all.

Nothing large is ever subtracted, which is what makes Winograd's form and bfloat16 safe here.
"""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from cas_core.engine.device import batch_size, for_batches
from cas_core.engine.extraction.convolutions import Convolution, project
from cas_core.engine.extraction.passes import ClassScore, Pass
from cas_core.engine.networks.families import ByChannel, ConvNet
from cas_core.engine.networks.network import Network, Probed
from cas_core.engine.networks.taps import Adapter
from cas_core.engine.winograd import Scratch

# Takes a difference [h, w, n, m, c] through a ReLU whose intact input is [h, w, n, 1, c], into the
# third tensor, which may be the first.
Activation = Callable[[Tensor, Tensor, Tensor], Tensor]

# A batch's temporaries, as a multiple of its largest stream.
_WORKING_COPIES = 10
# On a CPU, a larger batch would fall out of the cache between two products.
_CPU_TENSOR_BYTES = 16 * 2**20


class FoldedBlock(NamedTuple):
    """A residual block with its batch norms folded into its convolutions."""

    convolutions: list[Convolution]
    relus: list[nn.Module]  # one after each convolution; the last follows the shortcut's sum
    shortcut: Convolution | None


def _fold(block: Any, scratch: Scratch) -> FoldedBlock | None:
    """Return the folded block, or None if it has more than convolutions, batch norms and ReLUs."""
    if type(block) not in (BasicBlock, Bottleneck):
        return None
    plain = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity, nn.Sequential, type(block))
    if any(type(part) not in plain for part in block.modules()):
        return None
    numbers = (1, 2, 3) if type(block) is Bottleneck else (1, 2)
    pairs = [(getattr(block, f"conv{i}"), getattr(block, f"bn{i}")) for i in numbers]
    slots = [*(f"inner {i}" for i in numbers[:-1]), "stream"]
    convolutions = [
        Convolution(conv, norm, scratch, slot)
        for (conv, norm), slot in zip(pairs, slots, strict=True)
    ]
    shortcut = None
    if block.downsample:
        *_, conv, norm = block.downsample
        shortcut = Convolution(conv, norm, scratch, f"stream {id(block)}")
    return FoldedBlock(convolutions, [getattr(block, f"act{i}") for i in numbers], shortcut)


class Folded:
    """A ResNet's weights as the fast path uses them, prepared once for all classes."""

    def __init__(self, network: Network, stages: list[list[FoldedBlock]], scratch: Scratch) -> None:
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
        """Return the folded network, or None unless it is a plain ResNet after its first site."""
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


def _exact_gate(difference: Tensor, intact: Tensor, out: Tensor) -> Tensor:
    """Return relu(z + δ) − relu(z), which is max(δ + min(z, 0), −max(z, 0))."""
    floor = intact.clamp(min=0).neg_()
    return torch.add(difference, intact.clamp(max=0), out=out).clamp_min_(floor)


def _linear_gate(difference: Tensor, intact: Tensor, out: Tensor) -> Tensor:
    """Return the same to first order: δ where z > 0."""
    return torch.mul(difference, (intact > 0).to(difference.dtype), out=out)


class _AblationGrid(NamedTuple):
    """A grid of ablations in one layer: `units[slots[i, j]]` in image `images[i]`."""

    images: Tensor  # [n]
    slots: Tensor  # [n, m]


class _Perturbation(NamedTuple):
    """What ablating each of m units of a layer sends into the next block."""

    layer: int
    amounts: Tensor  # [images, m, h, w]
    directions: Tensor  # [m, channels]
    responses: Tensor  # of the block's first convolution
    shortcut_responses: Tensor | None


class ResidualPass(Pass):
    """A pass through a folded ResNet. It gives the same effects as `Pass`."""

    def __init__(
        self, folded: Folded, prefixed: Tensor, fills: list[Tensor], score: ClassScore
    ) -> None:
        self.folded = folded
        self.taps = [step.tap for step in folded.network.steps]
        # Each site's adapter, if any. Where the units are channels, they lie behind it.
        self.adapters = [x if isinstance(x, Adapter) else None for x in folded.network.taps]
        self._intact: dict[nn.Module, Tensor] = {}  # the input of every ReLU, as [n, h, w, c]

        def before_relu(relu: nn.Module, inputs: tuple[Tensor]) -> None:
            self._intact[relu] = inputs[0].detach().permute(0, 2, 3, 1).to(folded.dtype, copy=True)

        def after_down(down: nn.Module, inputs: tuple[Tensor], hidden: Tensor) -> None:
            self._intact[down] = hidden.detach().to(folded.dtype)

        with ExitStack() as hooks:
            for relu in (r for stage in folded.stages for block in stage for r in block.relus):
                hooks.enter_context(relu.register_forward_pre_hook(before_relu))
            for adapter in filter(None, self.adapters[1:]):
                hooks.enter_context(adapter.down.register_forward_hook(after_down))
            super().__init__(folded.network, prefixed, fills, score)

    def ablate(self, layer: int, units: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the node effects [n, m] of `units`, and their edges [n, m, m'] to `targets`."""
        count = len(self.logits)
        pooled = self.logits.new_zeros(count, len(units), self.folded.readout.shape[1])
        edges = self.logits.new_zeros(count, len(units), len(targets))
        if layer == len(self.taps) - 1:
            amounts = self.fills[layer][units, 0] - self.activations[layer][:, units]
            pooled = amounts[..., None] * self._directions(layer, units)
        else:
            source = self._source(layer, units)

            def measure(batch: _AblationGrid) -> None:
                cells = (batch.images[:, None], batch.slots)
                pooled[cells], reached = self._to_features(source, batch)
                edges[cells] = -reached[..., targets]

            self._in_batches(source, measure)
        logits = self.logits.repeat_interleave(len(units), dim=0)
        nodes = self.score.fall(logits, pooled.flatten(0, 1) @ self.folded.readout.T)
        return nodes.view(count, -1), edges

    def linear_edges(self, layer: int, units: Tensor, targets: Tensor) -> Tensor:
        """Return first-order edges [n, m, m'], by taking each ReLU as linear."""
        edges = self.logits.new_zeros(len(self.logits), len(units), len(targets))
        source, tap = self._source(layer, units), self.taps[layer + 1]
        adapter = self.adapters[layer + 1]

        def measure(batch: _AblationGrid) -> None:
            difference = self._first_stage(source, batch, _linear_gate).flatten(0, 1)
            if isinstance(tap, Adapter):
                hidden = difference @ self.folded.downs[layer + 1][:, targets]
                reached = _linear_gate(hidden, self._at(tap.down, batch)[..., targets], hidden)
            else:
                reached = difference[..., targets]
                if adapter:
                    hidden = difference @ self.folded.downs[layer + 1]
                    hidden = _linear_gate(hidden, self._at(adapter.down, batch), hidden)
                    reached += hidden @ self.folded.ups[layer + 1][:, targets]
            edges[batch.images[:, None], batch.slots] = -reached.mean(0, dtype=torch.float32)

        self._in_batches(source, measure)
        return edges

    def _directions(self, layer: int, units: Tensor) -> Tensor:
        """Return the direction [m, channels] in which each unit moves the stream."""
        tap = self.taps[layer]
        if isinstance(tap, Adapter):
            return tap.up.weight.T[units]
        return (units[:, None] == torch.arange(tap.width, device=units.device)).float()

    def _source(self, layer: int, units: Tensor) -> _Perturbation:
        amounts = (self.fills[layer][units] - self.units[layer][:, :, units])[..., 0].mT
        directions = self._directions(layer, units).to(self.folded.dtype)
        first = self.folded.stages[layer][0]
        return _Perturbation(
            layer,
            amounts.unflatten(2, self.streams[layer].shape[2:]).to(directions),
            directions,
            first.convolutions[0].responses(directions),
            first.shortcut.responses(directions) if first.shortcut else None,
        )

    def _in_batches(self, source: _Perturbation, measure: Callable[[_AblationGrid], None]) -> None:
        """Cover every unit that is not silent, putting together images with about as many."""
        active = source.amounts.flatten(2).any(2)
        slots = active.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
        counts, images = active.sum(1).sort(descending=True, stable=True)
        widths = [count for count in counts.tolist() if count]
        size, start = self._at_once(source.layer), 0
        while start < len(widths):
            chosen = images[start : min(start + max(1, size // widths[start]), len(widths))]

            def run(columns: slice, chosen: Tensor = chosen) -> None:
                measure(_AblationGrid(chosen, slots[chosen, columns]))

            for_batches(run, widths[start], size)
            start += len(chosen)

    def _at_once(self, layer: int) -> int:
        largest = max(stream[0].nbytes for stream in self.streams[layer + 1 :])
        size = batch_size(self.logits.device, _WORKING_COPIES * largest)
        if self.logits.device.type == "cpu":
            return max(1, min(size, _CPU_TENSOR_BYTES // largest))
        return size

    def _at(self, module: nn.Module, batch: _AblationGrid) -> Tensor:
        """Return a ReLU's intact input for a batch's images, as [h, w, n, 1, c]."""
        return self._intact[module][batch.images].movedim(0, -2).contiguous()[..., None, :]

    def _first_stage(self, source: _Perturbation, batch: _AblationGrid, gate: Activation) -> Tensor:
        """Return the difference [h, w, n, m, c] that arrives at the next site."""
        first, *others = self.folded.stages[source.layer]
        amounts = source.amounts[batch.images[:, None], batch.slots]
        opened = first.convolutions[0].of_rank_one(amounts, source.responses[batch.slots])
        difference = self._branch(first, opened, batch, gate)
        if first.shortcut and source.shortcut_responses is not None:
            responses = source.shortcut_responses[batch.slots]
            first.shortcut.of_rank_one(amounts, responses, difference)
        else:
            difference.addcmul_(
                amounts.permute(2, 3, 0, 1)[..., None], source.directions[batch.slots]
            )
        difference = gate(difference, self._at(first.relus[-1], batch), difference)
        return self._blocks(others, difference, batch, gate)

    def _branch(
        self,
        block: FoldedBlock,
        opened: Tensor,
        batch: _AblationGrid,
        gate: Activation,
        onto: Tensor | None = None,
    ) -> Tensor:
        """Finish a block's residual branch after its first convolution, adding it to any `onto`."""
        for relu, (before, after) in zip(block.relus, pairwise(block.convolutions), strict=False):
            out = self.folded.scratch.take(before.slot, opened, *opened.shape)
            gated = gate(opened, self._at(relu, batch), out)
            opened = after(gated, onto if after is block.convolutions[-1] else None)
        return opened

    def _blocks(
        self, blocks: list[FoldedBlock], difference: Tensor, batch: _AblationGrid, gate: Activation
    ) -> Tensor:
        for block in blocks:
            opened = block.convolutions[0](difference)
            skipping = block.shortcut(difference) if block.shortcut else difference
            total = self._branch(block, opened, batch, gate, skipping)
            difference = gate(total, self._at(block.relus[-1], batch), total)
        return difference

    def _to_features(self, source: _Perturbation, batch: _AblationGrid) -> tuple[Tensor, Tensor]:
        """Return the exact change [n, m, ·] in the pooled features, and in the next layer."""
        difference = self._first_stage(source, batch, _exact_gate)
        reached = []
        for layer in range(source.layer + 1, len(self.taps)):
            adapter, tokens = self.adapters[layer], difference.flatten(0, 1)
            last, of_neurons = layer == len(self.taps) - 1, self.taps[layer] is adapter
            if adapter:
                hidden = self.folded.scratch.take(
                    "inner 1", tokens, *tokens.shape[:3], adapter.width
                )
                hidden = project(tokens, self.folded.downs[layer], hidden)
                hidden = _exact_gate(hidden, self._at(adapter.down, batch), hidden)
                neurons = hidden.mean(0, dtype=torch.float32)
            if last or not of_neurons:
                pooled = tokens.mean(0, dtype=torch.float32)
                if adapter:
                    pooled += neurons @ adapter.up.weight.T
            reached.append(neurons if of_neurons else pooled)
            if not last:
                if adapter:
                    tokens.flatten(0, 2).addmm_(hidden.flatten(0, 2), self.folded.ups[layer])
                stage = self.folded.stages[layer]
                difference = self._blocks(stage, tokens.view_as(difference), batch, _exact_gate)
        return pooled, reached[0]
