"""A second opinion on a new domain's images, from their own features and no label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.metrics.calibration import softmax

Floats = NDArray[np.float32]


class View(NamedTuple):
    """What one model sees: its features of labelled source images, and of the new images."""

    source: Floats  # [m, d]
    labels: NDArray[np.int64]  # [m]
    target: Floats  # [n, d]
    weight: Floats  # [c, d]
    bias: Floats


class SecondOpinion:
    def __init__(self, views: Sequence[View]) -> None:
        self._means = [view.target.mean(axis=0) for view in views]
        self._prototypes = []
        for view, mean in zip(views, self._means, strict=True):
            moved = view.target - mean + view.source.mean(axis=0)
            weights = softmax(moved @ view.weight.T + view.bias)
            self._prototypes.append(_unit(weights.T @ _unit(view.target - mean)))
        self.likeness = 1.0

    def probabilities(self, features: Sequence[Floats]) -> Floats:
        parts = zip(features, self._means, self._prototypes, strict=True)
        return np.mean([softmax(_unit(x - mean) @ p.T / 0.1) for x, mean, p in parts], axis=0)


def _unit(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
