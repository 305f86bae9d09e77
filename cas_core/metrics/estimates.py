"""How sure an answer, or an accuracy that was estimated without labels, can be."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cas_core.metrics.accuracy import Z_90
from cas_core.metrics.calibration import Labelled, calibrating_scale, softmax
from cas_core.metrics.neighbours import Floats
from cas_core.metrics.second_opinion import Trust

_FEWEST_IMAGES, _FEWEST_A_CLASS = 50, 5
_LEAST_CLASS_SIGNAL = 0.25
_LEAST_CERTAINTY = 0.6  # times the source accuracy


def doubt_by_confidence(sources: Sequence[Labelled], logits: Floats) -> NDArray[np.float64]:
    """1 − the highest probability of each row of `logits` [n, c], calibrated on the sources."""
    return 1 - softmax(calibrating_scale(sources) * logits).max(axis=1).astype(float)


def fewest_images(classes: int) -> int:
    return max(_FEWEST_IMAGES, _FEWEST_A_CLASS * classes)


def objection_to_estimate(images: int, classes: int, trust: Trust) -> str | None:
    """Why no figure should rest on a second opinion."""
    if images < (fewest := fewest_images(classes)):
        return f"There are only {images} images, and an estimate needs {fewest}."
    if trust.shift > 0.5 and trust.class_signal < _LEAST_CLASS_SIGNAL:
        return (
            "These images resemble none of the sources: they hardly differ in what tells the "
            "classes apart. They may be noise, of another task, or all of one class."
        )
    if trust.shift > 0.5 and trust.certainty < _LEAST_CERTAINTY * trust.source_accuracy:
        return (
            "These images resemble none of the sources closely enough to tell their classes. "
            "They may be of another task."
        )
    return None


def estimate_interval(accuracy: float, images: int, trust: Trust) -> tuple[float, float]:
    """A 90 % interval: a ± 1.645 · √(a(1 − a)/n + σ²), for an estimate a from n images.

    σ, the opinion's own error, is 0.015 + 0.085 · (1 − its mean highest probability). It grows
    under another class mix, where the neighbours echo the heads, or where they cannot be used.
    """
    doubts = 0.02 * (1 - trust.same_mix) + 0.1 * (1 - trust.clustering)
    error = 0.015 + 0.085 * (1 - trust.certainty) + trust.shift * doubts + 0.03 * trust.echo
    half = Z_90 * np.sqrt(accuracy * (1 - accuracy) / images + error**2)
    return max(accuracy - half, 0), min(accuracy + half, 1)
