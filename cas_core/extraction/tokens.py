"""A shorter way from a ViT's adapter into the attention that follows it.

Replacing a neuron moves each token x by a rank-one term a · d. With ~ for centring, and σ for the
moved token's deviation, the next projection of its layer norm is (x̃ W + a · d̃ W) / σ + constant.
So x̃ W is computed once for all neurons, and no ablation multiplies its tokens by W.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cas_core.extraction.passes import Pairs, Pass
from cas_core.models.network import Edit, Network
from cas_core.models.taps import Adapter, Heads


class TokenPass(Pass):
    """For a `Network` with heads. Other layers take the general way."""

    network: Network
    _projected: tuple[int, Tensor] | None = None  # a layer, and its x̃ W

    def _ablated(self, pairs: Pairs, edit: Edit) -> Tensor:
        layer, images, units = pairs
        steps = self.network.steps
        adapter, (lead, heads) = steps[layer].tap, steps[min(layer + 1, len(steps) - 1)]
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
