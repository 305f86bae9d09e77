"""Sees any classifier as features and one linear head, though it keeps its own last layers.

The layers that give the logits are found by experiment: their outputs are replaced by noise, and
the model's output must be a weighted sum of that noise. So a mean of two heads, a temperature, a
1 × 1 convolution before the pooling and a final softmax are all understood, whatever the weights.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from cas_core.errors import CasError
from cas_core.models.calls import evaluating

_MOST_LAYERS = 8  # a head with LoRA has three, and some models have a head on each stage


class Readout(NamedTuple):
    """The logits are Σ share · layer(its input). Without layers, the model gives its features."""

    layers: tuple[Any, ...] = ()
    shares: tuple[float, ...] = ()

    def features(self, run: Callable[[], Any]) -> Tensor:
        """What the layers read while `run` calls the model, side by side: [n, d]."""
        read: dict[nn.Module, Tensor] = {}

        def keep(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            read[layer] = _pooled(layer, inputs[0])

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(keep))
            output = run()
        return torch.cat([read[layer] for layer in self.layers], 1) if self.layers else output

    def head(self) -> nn.Linear:
        """A copy of the layers as one."""
        pairs = list(zip(self.layers, self.shares, strict=True))
        weight = torch.cat([share * layer.weight.detach().flatten(1) for layer, share in pairs], 1)
        biases = (share * layer.bias.detach() for layer, share in pairs if layer.bias is not None)
        return classifier(weight, sum(biases, weight.new_zeros(len(weight))))


def classifier(weight: Tensor, bias: Tensor) -> nn.Linear:
    """One logit z stands for two classes, since softmax(0, z) is (1 − sigmoid z, sigmoid z)."""
    if len(weight) == 1:
        weight, bias = (torch.cat([torch.zeros_like(part), part]) for part in (weight, bias))
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer


@torch.no_grad()
def find_readout(model: nn.Module, example: Tensor) -> Readout:
    """`example` is a batch of the model's inputs."""
    called: list[Any] = []
    with ExitStack() as hooks, evaluating(model):
        for layer in filter(_is_linear, model.modules()):
            hooks.enter_context(layer.register_forward_hook(lambda part, *_: called.append(part)))
        outputs = _outputs(model(example[:1]))
        hooks.close()
        found = []
        for place, output in enumerate(outputs):
            fitting = [
                x for x in called if len(x.weight) == output.numel() and called.count(x) == 1
            ]
            if fitting and (readout := _tried(model, example, fitting[-_MOST_LAYERS:], place)):
                found.append(readout)
    if len(found) > 1:
        raise CasError("The module has several outputs that may be its logits. Return only those.")
    if not found:
        raise CasError("The module must end in a linear layer whose output is its logits.")
    return found[0]


def _tried(model: nn.Module, example: Tensor, layers: list[Any], place: int) -> Readout | None:
    generator, noise = torch.Generator().manual_seed(0), {}
    images = len(layers) + 3  # more equations than shares, even with one logit

    def replace(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        drawn = torch.randn(output.shape, generator=generator, device="cpu")
        noise[layer] = _pooled(layer, drawn).double()
        return drawn.to(output, copy=True)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(replace))
        output = _outputs(model(torch.cat([example[:1]] * images)))[place]
    output = output.cpu().double().reshape(images, -1)
    given = torch.stack([noise[layer] for layer in layers], 2)
    # As it is, or with a softmax or a sigmoid undone.
    for logits in (output, output.log(), output.logit()):
        sides = [given, logits[..., None]]
        if logits.shape[1] > 1:  # a shift of all the logits changes no probability
            sides = [side - side.mean(1, keepdim=True) for side in sides]
        terms, total = (side.flatten(0, 1) for side in sides)
        shares = torch.linalg.pinv(terms) @ total
        if (terms @ shares - total).norm() < 1e-4 * total.norm():
            rounded = shares[:, 0].round(decimals=5).tolist()
            kept = {layer: s for layer, s in zip(layers, rounded, strict=True) if abs(s) > 1e-4}
            return Readout(tuple(kept), tuple(kept.values()))
    return None


def _outputs(output: Any) -> list[Tensor]:
    if isinstance(output, Mapping) and "logits" in output:
        return [output["logits"]]
    return [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]


def _is_linear(layer: nn.Module) -> bool:
    """A subclass with a `forward` of its own may compute anything."""
    if isinstance(layer, nn.Conv2d) and (layer.kernel_size != (1, 1) or layer.groups != 1):
        return False
    if type(layer).__module__ == "timm.layers.linear":  # it differs only under TorchScript
        return True
    return type(layer).forward in (nn.Linear.forward, nn.Conv2d.forward)


def _pooled(layer: nn.Module, values: Tensor) -> Tensor:
    """A linear layer's input or output [n, width]: it commutes with a mean over positions."""
    if isinstance(layer, nn.Conv2d):
        return values.mean((2, 3))
    return values.reshape(len(values), -1, values.shape[-1]).mean(1)
