"""A model's network: a backbone, a tap for each layer of units, and a linear head."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

from torch import Tensor, nn

from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.taps import Adapter, Channels, Tap
from cas_core.settings.names import Units
from cas_core.study.effects import Layer

# Sees a layer's index and its units [n, positions, width, depth]; returns the units to go on with.
Edit = Callable[[int, Tensor], Tensor]


def unchanged(layer: int, units: Tensor) -> Tensor:
    """Return the units as they are."""
    return units


class Trace(NamedTuple):
    """One pass, with an entry for each layer in `streams` and `units`."""

    streams: tuple[Tensor, ...]  # what `resume` needs to go on from that layer
    units: tuple[Tensor, ...]
    last: Tensor  # the stream that leaves the last site
    features: Tensor


class _UnitLayer(NamedTuple):
    """One layer of units, and the modules that lead to it."""

    lead: nn.Sequential  # from the tap before
    tap: Tap


class Probed(nn.Module, ABC):
    """A classifier whose units can be observed and changed: all that extraction asks of one."""

    layers: tuple[Layer, ...]
    head: nn.Linear

    @abstractmethod
    def trace(self, prefixed: Tensor, edit: Edit = unchanged) -> Trace:
        """Run the network on prefix activations, and keep every layer's stream and units."""

    @abstractmethod
    def resume(self, layer: int, stream: Tensor, units: Tensor, edit: Edit = unchanged) -> Tensor:
        """Return the features when `layer` has these units. `edit` sees the later layers."""

    def features(self, prefixed: Tensor, edit: Edit = unchanged) -> Tensor:
        """Return what the head reads, [n, d]."""
        return self.trace(prefixed, edit).features

    def with_units(self, units: Units) -> Self:
        """Return the same function and weights, tapped at these units, for measuring only."""
        return self

    def forward(self, prefixed: Tensor, edit: Edit = unchanged) -> Tensor:
        """Return the logits [n, c]."""
        return self.head(self.features(prefixed, edit))


class Network(Probed):
    """A backbone that is cut at its sites, with a tap at each and a linear head.

    With a `ratio`, adapters and head train, and the frozen backbone may be shared. Without one the
    units are channels and every weight trains, so the network takes the backbone for its own.
    `feature_width` adds a trainable projection before the head. With `frozen_norms`, batch norms
    keep their statistics while their scales and shifts train.
    """

    def __init__(
        self,
        backbone: Backbone,
        classes: int,
        ratio: int | None,
        dropout: float = 0.0,
        feature_width: int | None = None,
        frozen_norms: bool = False,
    ) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(ratio is None)
        self.ratio, self.frozen_norms = ratio, frozen_norms
        self.taps = nn.ModuleList(
            Channels(site.width) if ratio is None else Adapter(site.width, ratio)
            for site in backbone.sites
        )
        self._lay_out("adapter")
        self.projection = (
            nn.Linear(backbone.feature_width, feature_width) if feature_width else nn.Identity()
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(feature_width or backbone.feature_width, classes)
        self.train()

    def _lay_out(self, units: Units) -> None:
        steps, layers = [], []
        for site, tap in zip(self.backbone.sites, self.taps, strict=True):
            assert isinstance(tap, Tap)
            heads = site.heads if self.ratio is not None else None
            last = _UnitLayer(site.rest if heads else site.stage, tap)
            if units == "backbone":  # after the adapter, where all that goes on passes
                last = _UnitLayer(nn.Sequential(*last.lead, tap), Channels(site.width))
            added = [_UnitLayer(site.lead, heads), last] if heads else [last]
            steps += added
            layers += [Layer(site.name, step.tap.kind, step.tap.width) for step in added]
        self.steps = tuple(steps)
        self.layers = tuple(layers)

    def with_units(self, units: Units) -> Self:
        """Return a view that is tapped at the adapters' neurons, or at the channels after them."""
        if self.ratio is None:
            return self
        tapped = copy.copy(self)
        tapped._lay_out(units)
        return tapped

    def train(self, mode: bool = True) -> Self:
        """Set the mode of the parts that train, and keep the others in eval mode."""
        super().train(mode)
        self.backbone.train(mode and self.ratio is None)
        for module in self.backbone.modules():
            if self.frozen_norms and isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def trace(self, prefixed: Tensor, edit: Edit = unchanged) -> Trace:
        """Run each layer in turn, and keep its stream and units."""
        stream, streams, units = prefixed, [], []
        for layer, (lead, tap) in enumerate(self.steps):
            streams.append(lead(stream))
            units.append(edit(layer, tap.read(streams[-1])))
            stream = tap.write(streams[-1], units[-1])
        return Trace(tuple(streams), tuple(units), stream, self._pool(stream))

    def resume(self, layer: int, stream: Tensor, units: Tensor, edit: Edit = unchanged) -> Tensor:
        """Return the features, running only what follows `layer`."""
        stream = self.steps[layer].tap.write(stream, units)
        for later, (lead, tap) in enumerate(self.steps[layer + 1 :], layer + 1):
            stream = lead(stream)
            stream = tap.write(stream, edit(later, tap.read(stream)))
        return self._pool(stream)

    def _pool(self, stream: Tensor) -> Tensor:
        return self.dropout(self.projection(self.backbone.neck(stream)))

    def own_state(self) -> dict[str, Tensor]:
        """Return a copy, on the CPU, of all that training changes."""
        return {
            key: tensor.cpu().contiguous().clone()
            for key, tensor in self.state_dict().items()
            if self._owns(key)
        }

    def load_own_state(self, state: dict[str, Tensor]) -> None:
        """Load what `own_state` returned."""
        shared = {key: tensor for key, tensor in self.state_dict().items() if not self._owns(key)}
        self.load_state_dict(shared | state)

    def _owns(self, key: str) -> bool:
        return self.ratio is None or not key.startswith("backbone.")
