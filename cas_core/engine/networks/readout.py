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

from cas_core.engine.networks.sites import evaluating
from cas_core.errors import CasError

_MOST_LAYERS = 8  # a head with LoRA has three, and some models have a head on each stage


class Readout(NamedTuple):
    """The logits are Σ share · layer(its input). Without layers, the model gives its features."""

    layers: tuple[Any, ...] = ()
    shares: tuple[float, ...] = ()
    width: int = 0  # of the input of a layer that only acts as a linear one

    def features(self, run: Callable[[], Any]) -> Tensor:
        """Return what the layers read while `run` calls the model, side by side: [n, d]."""
        read: dict[nn.Module, Tensor] = {}

        def keep(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            read[layer] = _pooled(layer, inputs[0])

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(keep))
            output = run()
        return torch.cat([read[layer] for layer in self.layers], 1) if self.layers else output

    def head(self) -> nn.Linear:
        """Return a copy of the layers as one."""
        if self.width:
            weight, bias = _probed(self.layers[0], self.width)
            return classifier(self.shares[0] * weight, self.shares[0] * bias)
        pairs = list(zip(self.layers, self.shares, strict=True))
        weight = torch.cat([share * layer.weight.detach().flatten(1) for layer, share in pairs], 1)
        biases = (share * layer.bias.detach() for layer, share in pairs if layer.bias is not None)
        return classifier(weight, sum(biases, weight.new_zeros(len(weight))))


def classifier(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a linear head. One logit z becomes (0, z), whose softmax is sigmoid z for class 1."""
    if len(weight) == 1:
        weight, bias = (torch.cat([torch.zeros_like(part), part]) for part in (weight, bias))
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer


@torch.no_grad()
def find_readout(model: nn.Module, example: Tensor) -> Readout:
    """Return the layers that give a model's logits. `example` is a batch of its inputs."""
    calls: dict[Any, list[tuple[Any, ...]]] = {}

    def keep(module: nn.Module, inputs: Any, output: Any) -> None:
        shapes = (getattr(each, "shape", ()) for each in (next(iter(inputs), None), output))
        calls.setdefault(module, []).append(tuple(shapes))

    with ExitStack() as hooks, evaluating(model):
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(keep))
        outputs = _outputs(model(example[:1]))
        hooks.close()
        once = {module: shapes[0] for module, shapes in calls.items() if len(shapes) == 1}
        readouts = (
            _readout(model, example, once, place, output.numel())
            for place, output in enumerate(outputs)
        )
        found = [readout for readout in readouts if readout]
    if len(found) > 1:
        raise CasError("The module has several outputs that may be its logits. Return only those.")
    if not found:
        name = type(model).__name__
        raise CasError(
            f"A model must end in a linear layer that gives its logits. {name} does not."
        )
    return found[0]


def _readout(
    model: nn.Module, example: Tensor, shapes: dict[Any, Any], place: int, classes: int
) -> Readout | None:
    """Try torch's own linear layers, and then each module that acts as one, such as a LoRA."""
    plain = [layer for layer in shapes if _is_linear(layer) and len(layer.weight) == classes]
    if plain and (readout := _tried(model, example, plain[-_MOST_LAYERS:], place)):
        return readout
    for layer, (taken, given) in shapes.items():
        fits = len(taken) == 2 and given == (1, classes) and any(True for _ in layer.parameters())
        if not (fits and _acts_linearly(layer, taken[1])):
            continue
        if readout := _tried(model, example, [layer], place):
            return readout._replace(width=taken[1])
    return None


def _probed(layer: nn.Module, width: int) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a module that is taken to be linear."""
    like = next(layer.parameters())
    with evaluating(layer), torch.no_grad():
        bias = layer(like.new_zeros(1, width))[0]
        return (layer(torch.eye(width).to(like)) - bias).T.contiguous(), bias


def _acts_linearly(layer: nn.Module, width: int) -> bool:
    try:
        weight, bias = _probed(layer, width)
    except TypeError:  # it takes more than the features
        return False
    inputs = 10 * torch.randn(4, width, generator=torch.Generator().manual_seed(0)).to(weight)
    expected = inputs @ weight.T + bias
    return bool((layer(inputs) - expected).norm() < 1e-4 * expected.norm())


def _tried(model: nn.Module, example: Tensor, layers: list[Any], place: int) -> Readout | None:
    """Return the readout if the output at `place` is a weighted sum of these layers' outputs."""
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
    """Return whether a layer is plainly linear. A subclass's `forward` may compute anything."""
    if isinstance(layer, nn.Conv2d) and (layer.kernel_size != (1, 1) or layer.groups != 1):
        return False
    if type(layer).__module__ == "timm.layers.linear":  # it differs only under TorchScript
        return True
    return type(layer).forward in (nn.Linear.forward, nn.Conv2d.forward)


def _pooled(layer: nn.Module, values: Tensor) -> Tensor:
    """Return a linear layer's input or output [n, width], as a mean over any positions."""
    if isinstance(layer, nn.Conv2d):
        return values.mean((2, 3))
    return values.reshape(values.shape[0], -1, values.shape[-1]).mean(1)
