"""Which labels the other images speak against.

1. Features are centred and scaled to unit length.
2. A ridge regression, in which all classes weigh the same, maps them to the labels.
3. Each image is scored as if it had been left out, which has a closed form.
4. A temperature turns the scores into probabilities.

A relative of confident learning (Northcutt, Jiang and Chuang, 2021). It takes n d² + d³ steps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

PENALTY = 1.0
ASSUMED_WRONG = 0.05  # the share of labels, each then any other class
LEAST_DOUBT = 0.1
_FEWEST_IN_CLASS = 5  # with fewer, nothing could speak for a label
_MOST_CALIBRATING = 2048
_SHARPNESS = np.geomspace(0.5, 200, 40)


class LabelDoubt(NamedTuple):
    doubt: Floats  # [n] the chance that the label is wrong
    likely: NDArray[np.int64]  # [n] the class that the other images speak for
    doubted: NDArray[np.bool_]


def left_out_scores(features: Floats, labels: NDArray[np.int64]) -> Floats:
    """[n, c] for features [n, d] and labels from 0 to c − 1, all of which occur.

    With weights w, A = XᵀWX + λI and h = w xᵀA⁻¹x, the score is (fitted − h y) / (1 − h).
    """
    sizes = np.bincount(labels)
    weights = (len(labels) / len(sizes) / sizes[labels]).astype(np.float32)[:, None]
    targets = (np.eye(len(sizes), dtype=np.float32) - 1 / len(sizes))[labels]
    weighted = weights * features
    inverse = np.linalg.inv(weighted.T @ features + PENALTY * np.eye(features.shape[1]))
    solved = features @ inverse.astype(np.float32)
    leverage = np.einsum("nd,nd->n", solved, weighted)[:, None]
    return (solved @ (weighted.T @ targets) - leverage * targets) / (1 - leverage)


def label_doubt(features: Floats, labels: NDArray[np.int64]) -> LabelDoubt:
    """For features [n, d] in any fair order, and labels of at least two classes."""
    classes, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    unit = features - np.average(features, axis=0, weights=1 / sizes[labels]).astype(np.float32)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True).clip(1e-12)
    scores = left_out_scores(unit, labels)

    def right_and_wrong(sharpness: float, rows: slice) -> tuple[Floats, Floats]:
        """The probability of seeing the given label because it is true, and because it is not."""
        odds = np.exp(sharpness * (scores[rows] - scores[rows].max(axis=1, keepdims=True)))
        given = odds[np.arange(len(odds)), labels[rows]] / odds.sum(axis=1)
        return (1 - ASSUMED_WRONG) * given, ASSUMED_WRONG * (1 - given) / (len(classes) - 1)

    some = slice(_MOST_CALIBRATING)
    best = max(_SHARPNESS, key=lambda each: np.log(np.add(*right_and_wrong(each, some))).sum())
    right, wrong = right_and_wrong(float(best), slice(None))
    doubt, likely = wrong / (right + wrong), scores.argmax(axis=1)
    doubted = (doubt >= LEAST_DOUBT) & (likely != labels) & (sizes[labels] >= _FEWEST_IN_CLASS)
    return LabelDoubt(doubt, classes[likely], doubted)
