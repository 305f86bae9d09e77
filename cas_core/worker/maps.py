"""Attention maps, deletion curves and CIRL's mixes of the caller's pixels [n, h, w, 3]."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cas_core.analysis.attention.map_columns import Units
from cas_core.data.shifts import Pixels
from cas_core.extraction.attention import grad_cam, unit_maps
from cas_core.extraction.deletion import deletion
from cas_core.extraction.layer_cam import layer_cam
from cas_core.extraction.measuring import measuring
from cas_core.feeds.feed import as_images
from cas_core.feeds.flow import halving
from cas_core.feeds.fourier import mix_amplitude
from cas_core.metrics.attention import Attention
from cas_core.models.backbone import Backbone
from cas_core.store.files import Arrays
from cas_core.worker.loaded import warm

Address = tuple[Path, str, str]  # workspace, study and model


def attend(learner: Address, pixels: Pixels, cls: int | None, units: Units | None) -> Arrays:
    network = warm(*learner).network
    prefixed = _prefixed(network.backbone, pixels.tobytes(), pixels.shape)
    if units is None:
        return grad_cam(network, prefixed, cls)._asdict()
    return unit_maps(network, prefixed, units, cls)._asdict()


def attend_finely(learner: Address, pixels: Pixels, cls: int | None) -> Arrays:
    return layer_cam(warm(*learner).network, _images(pixels), cls)._asdict()


def delete(learner: Address, pixels: Pixels, attention: Attention) -> Arrays:
    network = warm(*learner).network
    classify = partial(halving, lambda images: network(network.backbone.prefix(images)))
    with measuring(network):
        images = _images(pixels).to(network.head.weight)
        return deletion(classify, images, attention)._asdict()


def mix(pixels: Pixels, partners: Pixels, share: float) -> Arrays:
    """By the very function that CIRL trains with."""
    mixed = mix_amplitude(_images(pixels), _images(partners), share).clamp(0, 1)
    return {"pixels": (255 * mixed).round().byte().movedim(1, -1).numpy()}


@lru_cache(maxsize=3)
@torch.no_grad()
def _prefixed(backbone: Backbone, pixels: bytes, shape: tuple[int, ...]) -> Tensor:
    """Models on one backbone are asked about the same images in turn, and share this."""
    images = _images(np.frombuffer(pixels, np.uint8).reshape(shape))
    return halving(backbone.prefix, images.to(backbone.mean))


def _images(pixels: Pixels) -> Tensor:
    return as_images(torch.tensor(pixels))
