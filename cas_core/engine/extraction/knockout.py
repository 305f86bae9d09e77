"""Predictions with units switched off, and whether a class's circuit suffices by itself."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cas_core.engine.extraction.passes import measuring, over_images
from cas_core.engine.networks.network import Probed
from cas_core.errors import CasError
from cas_core.study.effects import Circuits, Unit


class ClassRates(NamedTuple):
    """Two rates [c]. NaN marks a class without images, or without any of another class."""

    recall: NDArray[np.float64]
    false_positive_rate: NDArray[np.float64]


class Sufficiency(NamedTuple):
    """How well each class is recognised by its circuit alone, by all units, and by none."""

    circuit: ClassRates  # class k's rates with only k's circuit on
    full: ClassRates
    empty: ClassRates  # with every unit off


def logits_without(network: Probed, prefixed: Tensor, units: Iterable[Unit]) -> NDArray[np.float32]:
    """Return the logits [n, c] with these units set to zero."""
    on = _switches(network, True)
    for layer, number in units:
        if not (0 <= layer < len(on) and 0 <= number < len(on[layer])):
            raise CasError(f"This model has no unit {number} in layer {layer}.")
        on[layer][number] = False
    with measuring(network):
        return _logits(network, prefixed, on)


def sufficiency(
    network: Probed,
    batches: Iterable[tuple[Tensor, NDArray[np.integer]]],
    circuits: Circuits,
) -> Sufficiency:
    """Return the rates over `batches` of prefix activations and labels; c + 2 passes each."""
    classes = network.head.out_features
    if circuits.layers != network.layers or len(circuits) != classes:
        raise CasError("These circuits were not measured on this model.")
    settings = [_only(network, circuits, k) for k in range(classes)]
    settings += [_switches(network, True), _switches(network, False)]
    # For each setting and class: how often it is named, and how often rightly.
    named, hits = np.zeros((2, len(settings), classes), np.int64)
    sizes = np.zeros(classes, np.int64)
    with measuring(network):
        for prefixed, labels in batches:
            labels = np.asarray(labels)
            sizes += np.bincount(labels, minlength=classes)
            for row, on in enumerate(settings):
                predicted = _logits(network, prefixed, on).argmax(1)
                named[row] += np.bincount(predicted, minlength=classes)
                hits[row] += np.bincount(predicted[predicted == labels], minlength=classes)
    with np.errstate(invalid="ignore"):
        rates = np.stack([hits / sizes, (named - hits) / (sizes.sum() - sizes)])
    own = rates[:, np.arange(classes), np.arange(classes)]
    full, empty = rates[:, -2], rates[:, -1]
    return Sufficiency(ClassRates(*own), ClassRates(*full), ClassRates(*empty))


def _switches(network: Probed, on: bool) -> list[Tensor]:
    return [torch.full((layer.width,), on) for layer in network.layers]


def _only(network: Probed, circuits: Circuits, k: int) -> list[Tensor]:
    """Return the switches that leave only class k's circuit on."""
    on = _switches(network, False)
    for switches, units, effects in zip(on, circuits.units, circuits.effects, strict=True):
        switches[units[k][effects[k] != 0].tolist()] = True
    return on


def _logits(network: Probed, prefixed: Tensor, on: list[Tensor]) -> NDArray[np.float32]:
    masks = [switches.to(network.head.weight)[:, None] for switches in on]

    def run(batch: Tensor) -> NDArray[np.float32]:
        return network(batch, lambda layer, units: units * masks[layer]).cpu().numpy()

    none = np.zeros((0, network.head.out_features), np.float32)
    return np.concatenate([none, *over_images(network, prefixed, run)])
