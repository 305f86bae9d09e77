"""One batch's pass through any network, and what changes when one unit is replaced.

1. The intact pass keeps every layer's stream and units.
2. One backward pass gives each unit's first-order effect, Σ ∂score/∂a · (a − fill).
3. An ablation reruns only what follows its unit, and gives the node effect and all edges at once. A
   unit that is silent on an image needs no pass.

`TokenPass` shortens step 3 for a ViT, and `residual.py` for a ResNet.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from cas_core.engine.device import batch_size, for_batches, full_precision, in_batches
from cas_core.engine.networks.network import Edit, Network, Probed
from cas_core.engine.networks.sites import evaluating
from cas_core.engine.networks.taps import Adapter, Heads, activation
from cas_core.study.effects import links

T = TypeVar("T")

# All that a pass keeps for its backward pass, as a multiple of its input.
PASS_COPIES = 24
# A block's temporaries, as a multiple of its stream.
_WORKING_COPIES = 12
# A CPU is quickest while a batch's temporaries stay in its cache, and the allocator reuses them.
_CPU_STREAM_BYTES = 4 * 2**20


class ClassScore(NamedTuple):
    """What a node effect is the fall of: logit k, or its margin over the others' log-sum-exp."""

    k: int
    margin: bool

    def slope(self, logits: Tensor) -> Tensor:
        """Return the score's gradient [n, c] with respect to the logits."""
        slope = -self._rivals(logits).exp() if self.margin else torch.zeros_like(logits)
        slope[:, self.k] = 1
        return slope

    def fall(self, logits: Tensor, shift: Tensor) -> Tensor:
        """Return score(logits) − score(logits + shift), without subtracting two large numbers."""
        fall = -shift[:, self.k]
        if self.margin:
            rivals = self._rivals(logits)
            fall = fall + ((rivals + shift).logsumexp(1) - rivals.logsumexp(1))
        return fall

    def _rivals(self, logits: Tensor) -> Tensor:
        """Return the log-probabilities among the other classes."""
        others = logits.clone()
        others[:, self.k] = -torch.inf
        return others.log_softmax(1)


@contextmanager
def measuring(network: Probed) -> Iterator[None]:
    """Run a network in eval mode, without gradients and in true float32.

    An effect is a small difference of large sums, which TF32 would swamp.
    """
    with evaluating(network), full_precision(), torch.no_grad():
        yield


def over_images(
    network: Probed, prefixed: Tensor, work: Callable[[Tensor], T], copies: int = PASS_COPIES
) -> Iterator[T]:
    """Yield `work` of batches of `prefixed`, each in float32 on the network's device.

    A batch is sized so that `copies` of it fit in memory.
    """
    weight = network.head.weight
    size = batch_size(weight.device, copies * 4 * prefixed.shape[1:].numel())
    layout = torch.channels_last if prefixed.ndim == 4 else torch.contiguous_format
    return in_batches(
        lambda rows: work(prefixed[rows].to(weight).contiguous(memory_format=layout)),
        len(prefixed),
        size,
    )


class _Ablated(NamedTuple):
    """r ablations in one layer: unit `units[i]` in image `images[i]`."""

    layer: int
    images: Tensor
    units: Tensor


class _AblationChange(NamedTuple):
    """Ablated less intact, for each of r ablations."""

    logits: Tensor  # [r, c]
    targets: Tensor  # [r, m']: a_v of chosen units in the next layer of the same kind


class Pass:
    """The intact pass of n images, screened. It ablates by running the rest of the network again.

    `fills`, one [width, depth] a layer, are what an ablated unit is set to. `screened` holds the
    first-order node effects, one [n, width] a layer. Use it with gradients off. Only first-order
    edges are taken in `dtype`: they alone subtract nothing.
    """

    def __init__(
        self,
        network: Probed,
        prefixed: Tensor,
        fills: list[Tensor],
        score: ClassScore,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.network, self.fills, self.score, self.dtype = network, fills, score, dtype
        self.successor = dict(links(network.layers))
        with torch.enable_grad():
            trace = network.trace(prefixed.detach().requires_grad_())
            logits = network.head(trace.features)
        self.logits, self.features = logits.detach(), trace.features.detach()
        self.streams = [stream.detach() for stream in trace.streams]
        self.units = [units.detach() for units in trace.units]
        self.activations = [activation(units) for units in self.units]
        gradients = torch.autograd.grad(logits, trace.units, score.slope(self.logits))
        self.screened = [
            (gradient * (units - fill)).sum((1, 3))
            for gradient, units, fill in zip(gradients, self.units, fills, strict=True)
        ]

    def ablate(self, layer: int, units: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the node effects [n, m] of `units`, and their edges [n, m, m'] to `targets`."""
        images, slots = self._active(layer, units)
        nodes = self.logits.new_zeros(len(self.logits), len(units))
        edges = self.logits.new_zeros(*nodes.shape, len(targets))

        def measure(rows: slice) -> None:
            image, slot = images[rows], slots[rows]
            shift = self._shift(_Ablated(layer, image, units[slot]), targets)
            nodes[image, slot] = self.score.fall(self.logits[image], shift.logits)
            edges[image, slot] = -shift.targets

        for_batches(measure, len(images), self._at_once(layer))
        return nodes, edges

    def linear_edges(self, layer: int, units: Tensor, targets: Tensor) -> Tensor:
        """Return first-order edges [n, m, m'], from one backward pass for each target."""

        def measure(rows: slice) -> Tensor:
            sources = self.units[layer][rows].detach().requires_grad_()
            exact = self.dtype == torch.float32
            precision = nullcontext() if exact else torch.autocast(sources.device.type, self.dtype)
            # Fused attention would compute its weights again in each of the many backward passes.
            with torch.enable_grad(), precision, sdpa_kernel(SDPBackend.MATH):
                resume = partial(self.network.resume, layer, self.streams[layer][rows], sources)
                _, reached = self._observed(layer, targets, resume)
                totals = reached.sum(0).unbind()
            gaps = (sources - self.fills[layer])[:, :, units]
            if not reached.requires_grad:  # the two sites lie on parallel branches
                return gaps.new_zeros(len(gaps), len(units), len(targets))
            slope_of = partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
            slopes = (slope_of(total, sources)[0] for total in totals)
            return torch.stack([(slope[:, :, units] * gaps).sum((1, 3)) for slope in slopes], 2)

        size = max(1, self._at_once(layer) // len(self.units))  # every layer's graph is kept
        return torch.cat(list(in_batches(measure, len(self.logits), size)))

    def _active(self, layer: int, units: Tensor) -> tuple[Tensor, ...]:
        """Return the pairs of an image and an index into `units` where the unit is not silent."""
        differs = self.units[layer][:, :, units] != self.fills[layer][units]
        return differs.any(3).any(1).nonzero(as_tuple=True)

    def _at_once(self, layer: int) -> int:
        """Return how many ablations in this layer to take in one batch."""
        largest = max(part[0].nbytes for part in (*self.streams[layer:], *self.units[layer:]))
        size = batch_size(self.logits.device, _WORKING_COPIES * largest)
        if self.logits.device.type == "cpu":
            # Each batch reads the weights anew, which for VGG's is the larger cost.
            room = max(_CPU_STREAM_BYTES, *(weight.nbytes for weight in self.network.parameters()))
            return max(1, min(size, room // largest))
        return size

    def _shift(self, pairs: _Ablated, targets: Tensor) -> _AblationChange:
        features, reached = self._observed(pairs.layer, targets, partial(self._ablated, pairs))
        if len(targets):
            intact = self.activations[self.successor[pairs.layer]]
            reached = reached - intact[:, targets][pairs.images]
        shift = features - self.features[pairs.images]
        return _AblationChange(shift @ self.network.head.weight.T, reached)

    def _ablated(self, pairs: _Ablated, edit: Edit) -> Tensor:
        """Return the features [r, d] under each ablation. `edit` sees the later layers."""
        layer, images, units = pairs
        edited, rows = self.units[layer][images], torch.arange(len(units), device=units.device)
        edited[rows, :, units] = self.fills[layer][units, None]
        return self.network.resume(layer, self.streams[layer][images], edited, edit)

    def _observed(
        self, layer: int, targets: Tensor, resume: Callable[[Edit], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the features that `resume` gives from `layer` on, and the targets' activations."""
        reached = None

        def observe(later: int, values: Tensor) -> Tensor:
            nonlocal reached
            if later == self.successor.get(layer):
                reached = activation(values[:, :, targets])
            return values

        features = resume(observe)
        return features, features.new_zeros(len(features), 0) if reached is None else reached


class TokenPass(Pass):
    """A pass through a ViT, with a shorter way from an adapter into the attention after it.

    Replacing a neuron moves each token x by a rank-one term a · d. With ~ for centring, and σ for
    the moved token's deviation, the next projection of its layer norm is (x̃ W + a · d̃ W) / σ plus
    a constant. So x̃ W is computed once for all neurons, and no ablation multiplies its tokens by
    W.
    """

    network: Network
    _projected: tuple[int, Tensor] | None = None  # a layer, and its x̃ W

    def _ablated(self, pairs: _Ablated, edit: Edit) -> Tensor:
        layer, images, units = pairs
        steps = self.network.steps
        adapter = steps[layer].tap
        lead, heads = steps[min(layer + 1, len(steps) - 1)]
        if lead or not (isinstance(adapter, Adapter) and isinstance(heads, Heads)):
            return super()._ablated(pairs, edit)
        amounts = self.fills[layer][units, None] - self.units[layer][images, :, units]
        directions = adapter.up.weight.T[units, None]
        stream = self.streams[layer + 1].index_select(0, images).addcmul_(amounts, directions)
        norm, qkv = heads.block.norm1, heads.block.attn.qkv
        if heads.queries or not (isinstance(norm, nn.LayerNorm) and norm.bias is not None):
            return self.network.resume(layer + 1, stream, heads.read(stream), edit)

        def projected(tokens: Tensor) -> Tensor:
            return F.linear(_centred(tokens) * norm.weight, qkv.weight)

        if not self._projected or self._projected[0] != layer:
            self._projected = layer, projected(self.streams[layer + 1])
        squares = torch.linalg.vector_norm(_centred(stream), dim=2, keepdim=True).square()
        moved = self._projected[1].index_select(0, images).addcmul_(amounts, projected(directions))
        scales = (squares / stream.shape[2] + norm.eps).rsqrt()
        attended = heads.attend(torch.addcmul(qkv(norm.bias), moved, scales, out=moved))
        return self.network.resume(layer + 1, stream, attended, edit)


def _centred(tokens: Tensor) -> Tensor:
    return tokens - tokens.mean(-1, keepdim=True)
