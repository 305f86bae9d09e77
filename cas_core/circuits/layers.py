"""Where units sit in a network, and which of them can be joined by an edge."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from cas_core.errors import CasError

UnitKind = Literal["neuron", "head", "channel"]


class Layer(NamedTuple):
    """The units of one kind at one site. A model lists its layers from the input onwards."""

    site: str
    kind: UnitKind
    width: int


class Unit(NamedTuple):
    layer: int  # an index into the model's layers
    number: int


def links(layers: Sequence[Layer]) -> list[tuple[int, int]]:
    """The index pairs of layers that edges join: each layer and the next of the same kind."""
    kinds = dict.fromkeys(layer.kind for layer in layers)
    chains = ([i for i, layer in enumerate(layers) if layer.kind == kind] for kind in kinds)
    return sorted(pair for chain in chains for pair in pairwise(chain))


def unit_id(layers: Sequence[Layer], unit: Unit) -> str:
    """A unit's name in graphs, exports and links, such as `layer4.0/neuron/17`."""
    layer = layers[unit.layer]
    return f"{layer.site}/{layer.kind}/{unit.number}"


def parse_unit(layers: Sequence[Layer], name: str) -> Unit:
    """The unit that `unit_id` gives this name."""
    for index, layer in enumerate(layers):
        number = re.fullmatch(rf"{re.escape(layer.site)}/{layer.kind}/(0|[1-9][0-9]{{0,8}})", name)
        if number and int(number[1]) < layer.width:
            return Unit(index, int(number[1]))
    raise CasError(f"This model has no unit {name!r}.")
