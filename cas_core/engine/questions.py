"""Answers to the short questions that pages and commands put to a warm worker."""

from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from cas_core.data.shifts import Pixels
from cas_core.data.splits import image_set, rows_of, sample_by_class
from cas_core.engine.augment import mix_amplitude
from cas_core.engine.device import halving
from cas_core.engine.extraction.knockout import logits_without
from cas_core.engine.extraction.maps import deletion, grad_cam, layer_cam, unit_maps, windows
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.feeds import as_images
from cas_core.engine.loaded import as_arrays, warm
from cas_core.engine.networks.adopting import adopt_backbone, adopt_model
from cas_core.engine.networks.backbone import Backbone
from cas_core.errors import Undefined
from cas_core.settings.tasks import (
    DeleteByMap,
    GradCam,
    KeepCheckpoint,
    KnockOut,
    KnockOutAnswers,
    LayerCam,
    LocateUnits,
    MixAmplitudes,
)
from cas_core.study.effects import Unit, parse_unit
from cas_core.study.files import Arrays, write_arrays


def keep_checkpoint(request: KeepCheckpoint) -> None:
    """Write a checkpoint's weights as a study keeps them, with its facts as the header."""
    if request.with_head:
        state, facts = adopt_model(request.source, request.options)
    else:
        backbone, facts = adopt_backbone(request.source, request.options)
        state = backbone.state_dict()
    header = facts.replace(stamp=request.stamp).model_dump(mode="json")
    write_arrays(request.target, as_arrays(state), header)


def answer_grad_cam(request: GradCam) -> Arrays:
    """Return the images' Grad-CAM maps, or the maps of the units that the request marks."""
    network = warm(*request.model).network
    prefixed = _prefixed(network.backbone, request.pixels.tobytes(), request.pixels.shape)
    if request.units is None:
        return grad_cam(network, prefixed, request.cls, request.rival)._asdict()
    network = network.with_units(request.kind)
    return unit_maps(network, prefixed, request.units, request.cls, request.rival)._asdict()


def answer_layer_cam(request: LayerCam) -> Arrays:
    """Return the images' LayerCAM maps."""
    network = warm(*request.model).network
    return layer_cam(network, _images(request.pixels), request.cls, request.rival)._asdict()


def delete_by_map(request: DeleteByMap) -> Arrays:
    """Return the deletion curves of the images' maps."""
    network = warm(*request.model).network
    classify = partial(halving, lambda images: network(network.backbone.prefix(images)))
    with measuring(network):
        images = _images(request.pixels).to(network.head.weight)
        return deletion(classify, images, request.attention)._asdict()


def mix_amplitudes(request: MixAmplitudes) -> Arrays:
    """Return the images mixed with their partners by the function that CIRL trains with."""
    mixed = mix_amplitude(_images(request.pixels), _images(request.partners), request.share)
    return {"pixels": (255 * mixed.clamp(0, 1)).round().byte().movedim(1, -1).numpy()}


def locate_units(request: LocateUnits) -> Arrays:
    """Return the top left corner of each image's crop for its own unit."""
    network = warm(*request.model).network
    with torch.no_grad():
        prefixed = halving(network.backbone.prefix, _images(request.pixels).to(network.head.weight))
    network = network.with_units(request.kind)
    places = [
        (None, unit) if isinstance(unit, int) else parse_unit(network.layers, unit)
        for unit in request.units
    ]
    numbers = np.array([number for _, number in places])
    corners = np.zeros((len(places), 2))
    for layer in {layer for layer, _ in places}:
        rows = [row for row, place in enumerate(places) if place[0] == layer]
        corners[rows] = windows(
            network, prefixed[rows], layer, numbers[rows], request.signs[rows], request.side
        )
    return {"corners": corners}


def knock_out(request: KnockOut) -> KnockOutAnswers:
    """Return the logits of a sample of labelled images with each set of units switched off."""
    loaded, domain = warm(*request.model), request.domain
    fold = loaded.learner.fold
    rows = rows_of(loaded.catalog(domain), fold, image_set(fold, domain))
    sample = sample_by_class(rows[rows["y"] >= 0], request.images_a_class).sort_index()
    if sample.empty:
        raise Undefined(f"{domain!r} has no labelled images to measure accuracy on.")
    feed, size = loaded.feed(rows, domain), loaded.images(domain).batch_size
    positions = sample.index.to_numpy()
    batches = (feed.take(positions[start : start + size]) for start in range(0, len(sample), size))
    network = loaded.network.with_units(request.kind)
    cases = [[Unit(*unit) for unit in case] for case in request.cases]
    logits = [[logits_without(network, batch, off) for off in cases] for batch in batches]
    return KnockOutAnswers(sample["y"].to_numpy(), np.concatenate(logits, axis=1))


@lru_cache(maxsize=3)
@torch.no_grad()
def _prefixed(backbone: Backbone, pixels: bytes, shape: tuple[int, ...]) -> Tensor:
    """Return the prefix of some images, which models on one backbone ask for in turn."""
    images = _images(np.frombuffer(pixels, np.uint8).reshape(shape))
    return halving(backbone.prefix, images.to(backbone.mean))


def _images(pixels: Pixels) -> Tensor:
    return as_images(torch.tensor(pixels))
