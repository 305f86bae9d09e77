"""Any live module as a network whose units are the channels of named submodules' outputs."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cas_core.circuits.layers import Layer
from cas_core.errors import CasError
from cas_core.models.fitting import linear
from cas_core.models.network import Edit, Probed, Trace, unchanged
from cas_core.models.taps import as_tokens, shaped_like
from cas_core.spec.names import choose


class LiveNetwork(Probed):
    """Observes `module` through hooks that last for one call, so the module is left unchanged.

    Nothing is known of its insides, so there is no prefix: `prefixed` is whatever the module
    takes, and every ablation runs it whole. `example` is a batch of such inputs. The features
    are what enters its last linear layer, which must give the logits.
    """

    def __init__(self, module: nn.Module, sites: Sequence[str], example: Tensor) -> None:
        super().__init__()
        self.module = module
        parts = dict(module.named_modules())
        sites = [choose("site", site, filter(None, parts)) for site in sites]
        if not sites:
            raise CasError("Name at least one site: a submodule whose channels are the units.")
        calls, logits = _record_calls(module, example)
        heads = [(part, output) for part, output in calls if isinstance(part, nn.Linear)]
        if not heads or not isinstance(logits, Tensor) or not torch.equal(heads[-1][1], logits):
            raise CasError("The module must end in a linear layer whose output is its logits.")
        self.head = self._last = heads[-1][0]

        order = [part for part, _ in calls]
        for site in sites:
            outputs = [output for part, output in calls if part is parts[site]]
            if len(outputs) != 1:
                raise CasError(f"The site {site!r} runs {len(outputs)} times in a pass, not once.")
            if not isinstance(outputs[0], Tensor) or not 2 <= outputs[0].ndim <= 4:
                raise CasError(f"The site {site!r} gives no map, tokens or vector.")
            if order.index(parts[site]) >= order.index(self.head):
                raise CasError(f"The site {site!r} does not come before the last linear layer.")
        sites = sorted(set(sites), key=lambda site: order.index(parts[site]))
        self._sites = tuple(parts[site] for site in sites)
        self.layers = tuple(
            Layer(site, "channel", _units(calls[order.index(parts[site])][1]).shape[2])
            for site in sites
        )

    def keep_outputs(self, outputs: Sequence[int]) -> None:
        """Give only these logits, in this order. The module keeps its own last layer."""
        weight, bias = self._last.weight.detach(), self._last.bias
        offsets = weight.new_zeros(len(weight)) if bias is None else bias.detach()
        self.head = linear(weight[list(outputs)], offsets[list(outputs)])

    def trace(self, prefixed: Tensor, edit: Edit = unchanged) -> Trace:
        units, outputs, features = [], [], []

        def tap(layer: int, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            units.append(edit(layer, _units(output)))
            tokens = units[-1][..., 0]
            outputs.append(tokens[:, 0] if output.ndim == 2 else shaped_like(output, tokens))
            return outputs[-1].clone()  # what follows may work in place

        with ExitStack() as hooks:
            for layer, site in enumerate(self._sites):
                hooks.enter_context(site.register_forward_hook(partial(tap, layer)))
            hooks.enter_context(
                self._last.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0]))
            )
            self.module(prefixed)
        return Trace((prefixed,) * len(units), tuple(units), outputs[-1], features[-1])

    def resume(self, layer: int, stream: Tensor, units: Tensor, edit: Edit = unchanged) -> Tensor:
        def splice(other: int, values: Tensor) -> Tensor:
            if other == layer:
                return units
            return edit(other, values) if other > layer else values

        return self.features(stream, splice)


def _units(output: Tensor) -> Tensor:
    return (output[:, None] if output.ndim == 2 else as_tokens(output))[..., None]


def _record_calls(module: nn.Module, example: Tensor) -> tuple[list[tuple[Any, Any]], Any]:
    """Every submodule's output in the order of the calls, and the module's own, in eval mode."""
    calls: list[tuple[Any, Any]] = []
    with ExitStack() as undo, torch.no_grad():
        for part in module.modules():
            undo.callback(setattr, part, "training", part.training)
            undo.enter_context(
                part.register_forward_hook(lambda part, _, output: calls.append((part, output)))
            )
        return calls, module.eval()(example)
