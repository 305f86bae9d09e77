"""Observes any module through hooks, with the channels of named submodules' outputs as its units.

This serves a caller's live module, and an added model that cannot be cut at its sites.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn

from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.network import Edit, Network, Probed, Trace, unchanged
from cas_core.engine.networks.readout import Readout, classifier, find_readout
from cas_core.engine.networks.sites import (
    FEWEST_SITES,
    StreamShape,
    first_tensor,
    graph_behind,
    last_layers,
    propose,
    record,
    view_of,
    with_first_tensor,
)
from cas_core.engine.networks.taps import as_tokens, shaped_like
from cas_core.errors import CasError
from cas_core.settings.names import Sites, choose
from cas_core.study.effects import Layer


def proposed_sites(
    module: nn.Module, readout: Readout, example: Tensor, scheme: Sites
) -> list[str]:
    """Return sites for a model that cannot be cut. They may lie on one branch of several."""
    calls = record(module, example[:1])
    read = graph_behind([c.node for c in calls if c.module in (readout.layers or (module,))])
    chosen = propose(module, calls, scheme, lambda index: calls[index].node in read)
    if len(chosen) < FEWEST_SITES:
        chosen = last_layers(module, calls, lambda index: calls[index].node in read)
    if not chosen:
        raise CasError("None of its submodules gives a map or tokens. Name them with --sites.")
    return [calls[index].name for index in chosen]


class Hooks:
    """Observes `module` through hooks that last for one call, so the module is left unchanged.

    Nothing is known of its insides, so there is no prefix: `prefixed` is whatever the module
    takes, and every ablation runs it whole. `example` is a batch of such inputs.
    """

    def __init__(
        self, module: nn.Module, readout: Readout, sites: Sequence[str], example: Tensor
    ) -> None:
        self._module, self._readout = module, readout
        names = [name for name, _ in module.named_modules() if name]
        sites = [choose("site", site, names) for site in sites]
        if not sites:
            raise CasError("Name at least one site: a submodule whose channels are the units.")
        calls = record(module, example[:1])
        head = max(i for i, c in enumerate(calls) if c.module in (readout.layers or (module,)))
        views: dict[int, StreamShape] = {}
        for site in sites:
            runs = [index for index, call in enumerate(calls) if call.name == site]
            if len(runs) != 1:
                raise CasError(f"The site {site!r} runs {len(runs)} times in a pass, not once.")
            view = view_of(module, calls[runs[0]])
            if view is None:
                raise CasError(f"The site {site!r} gives no map, tokens or vector.")
            if runs[0] >= head:
                raise CasError(f"The site {site!r} does not come before the last linear layer.")
            views[runs[0]] = view
        chosen = [(calls[index], views[index]) for index in sorted(views)]
        self._sites = [(call.module, view) for call, view in chosen]
        self.layers = tuple(
            Layer(call.name, "channel", _units(_stream(view, call.output)).shape[2])
            for call, view in chosen
        )

    def trace(self, prefixed: Tensor, edit: Edit = unchanged) -> Trace:
        """Run the whole module, and keep each site's units."""
        units, streams = [], []

        def tap(layer: int, view: StreamShape, module: nn.Module, inputs: Any, output: Any) -> Any:
            stream = _stream(view, output)
            units.append(edit(layer, _units(stream)))
            tokens = units[-1][..., 0]
            streams.append(tokens[:, 0] if stream.ndim == 2 else shaped_like(stream, tokens))
            return with_first_tensor(output, view.output(streams[-1]))

        with ExitStack() as hooks:
            for layer, (site, view) in enumerate(self._sites):
                hooks.enter_context(site.register_forward_hook(partial(tap, layer, view)))
            features = self._readout.features(partial(self._module, prefixed.contiguous().clone()))
        return Trace((prefixed,) * len(units), tuple(units), streams[-1], features)

    def resume(self, layer: int, stream: Tensor, units: Tensor, edit: Edit = unchanged) -> Tensor:
        """Return the features of a whole pass in which `layer` has these units."""

        def splice(other: int, values: Tensor) -> Tensor:
            if other == layer:
                return units
            return edit(other, values) if other > layer else values

        return self.trace(stream, splice).features


class _Hooked(Probed):
    _hooks: Hooks

    def trace(self, prefixed: Tensor, edit: Edit = unchanged) -> Trace:
        return self._hooks.trace(prefixed, edit)

    def resume(self, layer: int, stream: Tensor, units: Tensor, edit: Edit = unchanged) -> Tensor:
        return self._hooks.resume(layer, stream, units, edit)


class LiveNetwork(_Hooked):
    """A caller's own module. The head is a copy of its last layer."""

    def __init__(self, module: nn.Module, sites: Sequence[str], example: Tensor) -> None:
        super().__init__()
        self.module, self._readout = module, find_readout(module, example)
        self._hooks = Hooks(module, self._readout, sites, example)
        self.layers, self.head = self._hooks.layers, self._readout.head()

    def keep_outputs(self, outputs: Sequence[int]) -> None:
        """Give only these logits from now on, in this order."""
        head = self._readout.head().requires_grad_(False)
        self.head = classifier(head.weight[list(outputs)], head.bias[list(outputs)])


class UncutNetwork(_Hooked, Network):
    """An added model whose sites allow no cut. Its prefix only normalises."""

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__(backbone, classes, None)
        sites = backbone.build.sites
        self._hooks = Hooks(backbone.model, backbone.readout, sites, backbone.examples())
        self.layers = self._hooks.layers


def _stream(view: StreamShape, output: Any) -> Tensor:
    tensor = first_tensor(output)
    assert tensor is not None
    return view.stream(tensor)


def _units(stream: Tensor) -> Tensor:
    return (stream[:, None] if stream.ndim == 2 else as_tokens(stream))[..., None]
