"""What a unit's crops and caption need of the network."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from cas_core.circuits.layers import parse_unit
from cas_core.data.shifts import Pixels
from cas_core.extraction.firing import windows
from cas_core.feeds.feed import as_images
from cas_core.feeds.flow import halving
from cas_core.models.imagenet import imagenet_head
from cas_core.spec.names import Units
from cas_core.store.files import Arrays
from cas_core.worker.loaded import warm
from cas_core.worker.maps import Address


def locate(
    learner: Address,
    pixels: Pixels,
    kind: Units,
    units: Sequence[str | int],
    signs: NDArray[np.int64],
    side: float,
) -> Arrays:
    """The corner of each image's crop for its own unit: an id, or an input of the head."""
    network = warm(*learner).network
    with torch.no_grad():
        images = as_images(torch.tensor(pixels)).to(network.head.weight)
        prefixed = halving(network.backbone.prefix, images)
    network = network.with_units(kind)
    places = [(None, x) if isinstance(x, int) else parse_unit(network.layers, x) for x in units]
    numbers, corners = np.array([number for _, number in places]), np.zeros((len(units), 2))
    for layer in {layer for layer, _ in places}:
        rows = [row for row, place in enumerate(places) if place[0] == layer]
        corners[rows] = windows(network, prefixed[rows], layer, numbers[rows], signs[rows], side)
    return {"corners": corners}


def imagenet(backbone: str) -> Arrays:
    """Its ImageNet head, with the names a line each. Without one, the weight is empty."""
    if (head := imagenet_head(backbone)) is None:
        return {"weight": np.zeros((0, 0), np.float32)}
    weight, bias, names = head
    lines = np.frombuffer("\n".join(names).encode(), np.uint8)
    return {"weight": weight.detach().numpy(), "bias": bias.detach().numpy(), "names": lines}
