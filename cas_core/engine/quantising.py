"""Runs a transformer's linear layers in 8-bit integers, which a CPU multiplies twice as fast.

Each token's inputs get a scale of their own, and so does each output's row of weights (vector-wise
quantisation: Dettmers et al., "LLM.int8()", 2022). One scale for a whole batch, as the libraries'
dynamic quantisation has it, would be set by a few huge activations: SigLIP's features then keep a
correlation of only 0.8, and depend on which images share the batch.

ONNX Runtime does the products, since torch's are slow on a CPU without VNNI.
"""

from functools import cache

import numpy as np
import onnx.parser
import onnxruntime
import torch
from torch import Tensor, nn

_WEIGHT_LEVELS = 63  # seven bits: without VNNI, the sum of two products must fit into sixteen
_GRAPH = """
<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]>
product (float[n, i] x, float[n] scale, uint8[n] zero, int8[i, o] w, float[o] w_scale)
    => (float[n, o] y)
<float one = {1}, uint8 middle = {128}>
{
    bytes = QuantizeLinear<axis = 0>(x, scale, zero)
    y = com.microsoft.MatMulIntegerToFloat(bytes, w, one, w_scale, middle)
}
"""


class Int8Linear(nn.Module):
    """A linear layer for inputs [images, tokens, features] on a CPU. It has no gradient."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._exact = layer
        weight = layer.weight.detach()
        scale = weight.abs().amax(dim=1).clamp(min=1e-12) / _WEIGHT_LEVELS
        self._weight = (weight / scale[:, None]).round_().to(torch.int8).T.contiguous().numpy()
        self._weight_scale = scale.numpy()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the outputs. What an image's tokens share is large, so it stays in floats."""
        shared = inputs.mean(dim=1, keepdim=True)
        rows = (inputs - shared).flatten(0, 1)
        scale = torch.maximum(rows.amax(dim=1), -rows.amin(dim=1)).clamp(min=1e-12) / 127
        feed = {
            "x": rows.numpy(),
            "scale": scale.numpy(),
            "zero": np.full(len(rows), 128, np.uint8),
            "w": self._weight,
            "w_scale": self._weight_scale,
        }
        product = torch.from_numpy(_session().run(None, feed)[0])
        images = inputs.shape[:2]
        product = product.view(*images, -1)
        return torch.addcmul(self._exact(shared), product, scale.view(*images, 1), out=product)


def quantise(module: nn.Module) -> None:
    """Replace every linear layer within a module, and give it the quickest form of GELU."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear):
            module.set_submodule(name, Int8Linear(layer))
        elif type(layer).__name__ == "GELUTanh":
            # A CPU takes four times as long over this one, and they differ by under 0.0005.
            module.set_submodule(name, nn.GELU())


@cache
def _session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # callers give each core images of its own
    graph = onnx.parser.parse_model(_GRAPH)
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)
