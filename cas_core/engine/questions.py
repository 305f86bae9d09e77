"""Checks checkpoints for a run's planner, and writes their weights as a study keeps them.

What a unit's crops and caption need of the network.

Knock-outs and sufficiency: a model's logits with some of its units switched off.

Attention maps, deletion curves and CIRL's mixes of the caller's pixels [n, h, w, 3].
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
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
from cas_core.engine.networks.registry import imagenet_head
from cas_core.errors import Undefined
from cas_core.settings.added import KEPT_HEAD, CheckpointFacts, CheckpointOptions
from cas_core.settings.names import Units
from cas_core.settings.tasks import IMAGES_A_CLASS, Attention, KnockOutAnswers, UnitWeights
from cas_core.study.effects import Unit, parse_unit
from cas_core.study.files import Arrays, write_arrays

Address = tuple[Path, str, str]  # workspace, study and model


def keep_backbone(source: Path, target: Path, asked: CheckpointOptions, stamp: str = "") -> None:
    model, found = adopt_backbone(source, asked)
    _write(target, model.state_dict(), found.replace(stamp=stamp))


def keep_model(source: Path, target: Path, asked: CheckpointOptions, stamp: str = "") -> None:
    weights, head, found = adopt_model(source, asked)
    _write(target, weights | head.state_dict(prefix=KEPT_HEAD), found.replace(stamp=stamp))


def _write(target: Path, state: dict[str, Tensor], found: CheckpointFacts) -> None:
    write_arrays(target, as_arrays(state), found.model_dump(mode="json"))


def attend(learner: Address, pixels: Pixels, cls: int | None, units: UnitWeights | None) -> Arrays:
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


def switch_off(
    workspace: Path,
    study: str,
    learner: str,
    domain: str,
    cases: Sequence[Sequence[Unit]],
    units: Units = "adapter",
) -> KnockOutAnswers:
    """One pass over a sample of the domain's labelled images for each set of units."""
    loaded = warm(workspace, study, learner)
    fold = loaded.learner.fold
    rows = rows_of(loaded.catalog(domain), fold, image_set(fold, domain))
    sample = sample_by_class(rows[rows["y"] >= 0], IMAGES_A_CLASS).sort_index()
    if sample.empty:
        raise Undefined(f"{domain!r} has no labelled images to measure accuracy on.")
    feed, size = loaded.feed(rows, domain), loaded.images(domain).batch_size
    positions = sample.index.to_numpy()
    batches = (feed.take(positions[start : start + size]) for start in range(0, len(sample), size))
    network = loaded.network.with_units(units)
    logits = [[logits_without(network, batch, off) for off in cases] for batch in batches]
    return KnockOutAnswers(sample["y"].to_numpy(), np.concatenate(logits, axis=1))
