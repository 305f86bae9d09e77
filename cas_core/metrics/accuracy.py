"""How well a learner classifies, all from one confusion matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cas_core.errors import Undefined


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
    """The rates of a `confusion` matrix, or of a sum of them."""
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
