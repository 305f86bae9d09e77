"""Captum's `LayerFeatureAblation`, which a user would otherwise pick. It gives no edges."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from captum.attr import LayerFeatureAblation
from torch import Tensor

from cas_core.engine.extraction.passes import measuring
from cas_core.engine.networks.network import Network

_BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_CALLS = 3  # at each size; the first only prepares kernels


class Peer(NamedTuple):
    batch: int  # images × units in one call of the network
    seconds_per_image: float  # for the node effects of every unit


def captum_at_its_best(network: Network, images: Tensor, clock: Callable[[], float]) -> Peer:
    """Batches grow until two in a row gain nothing.

    Captum runs the whole network for a unit of any layer, so a few of the first adapter's are
    timed, without the two passes that it makes before them.
    """
    units, seconds = sum(layer.width for layer in network.layers), {}
    for batch in _BATCHES:
        some = images[:batch]
        at_once = batch // len(some)
        if _CALLS * at_once > network.taps[0].width:
            break
        seconds[len(some) * at_once] = _seconds_an_ablation(network, some, at_once, clock)
        if min(seconds, key=seconds.get) in list(seconds)[:-2]:
            break
    best = min(seconds, key=seconds.get)
    return Peer(best, units * seconds[best])


def _seconds_an_ablation(
    network: Network, images: Tensor, at_once: int, clock: Callable[[], float]
) -> float:
    ends = []

    def classify(batch: Tensor) -> Tensor:
        logits = network(network.backbone.prefix(batch))
        logits.cpu()  # waits for the device
        ends.append(clock())
        return logits

    adapter = network.taps[0]
    groups = torch.arange(adapter.width, device=images.device) % (_CALLS * at_once)
    with measuring(network):
        LayerFeatureAblation(classify, adapter.down).attribute(
            images, target=0, layer_mask=groups[None, None], perturbations_per_eval=at_once
        )
    assert len(ends) == 2 + _CALLS
    return (ends[-1] - ends[-_CALLS]) / ((_CALLS - 1) * at_once * len(images))
