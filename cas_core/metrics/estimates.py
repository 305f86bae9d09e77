"""How sure an answer, or an accuracy that was estimated without labels, can be."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cas_core.metrics.calibration import Labelled, calibrating_scale, softmax


def doubt_by_confidence(
    sources: Sequence[Labelled], logits: NDArray[np.float32]
) -> NDArray[np.float64]:
    """1 − the highest probability of each row of `logits` [n, c], calibrated on the sources."""
    return 1 - softmax(calibrating_scale(sources) * logits).max(axis=1).astype(float)


def estimate_interval(accuracy: float, images: int, certainty: float) -> tuple[float, float]:
    half = 1.645 * np.sqrt(accuracy * (1 - accuracy) / images + 0.04**2)
    return max(accuracy - half, 0), min(accuracy + half, 1)
