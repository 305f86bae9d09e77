"""How well a model classifies, all from one confusion matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cas_core.errors import Undefined

Z_90 = 1.6448536269514722


class Accuracy(NamedTuple):
    accuracy: float
    balanced: float  # the mean recall of the classes that have images
    majority: float  # the accuracy of always naming the largest class
    recall: NDArray[np.float64]  # [c]; NaN for a class with no images
    false_positive_rate: NDArray[np.float64]  # [c]: the share of other images given this class


def confusion(labels: ArrayLike, predicted: ArrayLike, classes: int) -> NDArray[np.int64]:
    """Counts [true class, predicted class]. Images with a negative label (none) are left out."""
    truth, answers = np.asarray(labels, np.int64), np.asarray(predicted, np.int64)
    cells = (truth * classes + answers)[truth >= 0]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def accuracy(counts: NDArray[np.int64]) -> Accuracy:
    """The rates of a `confusion` matrix C [c, c], or of a sum of them.

    With N = Σ C and n_k = Σ_j C_kj: accuracy is tr C / N, class k's recall C_kk / n_k, and its
    false-positive rate (Σ_i C_ik − C_kk) / (N − n_k).
    """
    total, images, correct = counts.sum(), counts.sum(axis=1), counts.diagonal()
    if not total:
        raise Undefined("Accuracy needs labelled images, and there are none.")
    with np.errstate(invalid="ignore"):
        recall = correct / images
        false_positive_rate = (counts.sum(axis=0) - correct) / (total - images)
    return Accuracy(
        float(correct.sum() / total),
        float(np.nanmean(recall)),
        float(images.max() / total),
        recall,
        false_positive_rate,
    )


def accuracy_interval(right: float, images: float) -> tuple[float, float]:
    """Wilson's (1927) 90 % interval for a share p = `right` / n, where z = 1.645:

    (p + z²/2n ± z·√(p(1 − p)/n + z²/4n²)) / (1 + z²/n)
    """
    share, pull = right / images, Z_90**2 / images
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (share + pull / 2 + np.array([-half, half])) / (1 + pull)
    return max(float(low), 0), min(float(high), 1)
