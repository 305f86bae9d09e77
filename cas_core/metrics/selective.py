"""Selective classification: the accuracy that is left once the most doubtful answers are gone."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating]


def kept_accuracy(doubt: Values, right: Values, kept: Values) -> Values:
    """The mean of `right` [n] over the least doubtful share `kept` [m] of the images, in (0, 1].

    `right` is 0 or 1, or the chance of being right. Where the cut falls among equal doubts it
    takes their mean, so the order of the images never matters.
    """
    _, level, sizes = np.unique(doubt, return_inverse=True, return_counts=True)
    images, hits = np.r_[0, sizes.cumsum()], np.r_[0, np.bincount(level, right).cumsum()]
    taken = kept * len(doubt)
    return np.interp(taken, images, hits) / taken
