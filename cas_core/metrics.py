"""The statistics that several features share: accuracy, calibration and rank correlation.

Even `cas rank` needs them, so they do without `scipy.stats`, which takes a second to import. Tests
hold them equal to SciPy's.
"""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cas_core.errors import Undefined

Matrix = NDArray[np.float64]
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
# Logits [n, c] and labels [n], which are negative where an image has none.
Labelled = tuple[Floats, Integers]

COVERAGE = 0.9  # of every interval around an accuracy
Z_90 = NormalDist().inv_cdf((1 + COVERAGE) / 2)
SIGNIFICANCE = 0.05  # of every test
_MOST_CALIBRATING = 500  # images of a domain, which are plenty for one parameter
_BOOTSTRAP_DRAWS = 2000


class Accuracy(NamedTuple):
    """The rates of one confusion matrix."""

    accuracy: float
    balanced: float  # the mean recall of the classes that have images
    majority: float  # the accuracy of always naming the largest class
    recall: Matrix  # [c]; NaN for a class with no images
    false_positive_rate: Matrix  # [c]: the share of other images given this class


class Share(NamedTuple):
    """A share of some images, such as an accuracy or a recall, with its 90 % interval."""

    value: float
    low: float
    high: float


NO_SHARE = Share(np.nan, np.nan, np.nan)


def mean_of_known(arrays: ArrayLike) -> Matrix:
    """Return each cell's mean over the arrays in which it is not NaN, or NaN if there are none."""
    return np.ma.masked_invalid(np.asarray(arrays)).mean(axis=0).filled(np.nan)


def confusion(labels: ArrayLike, predicted: ArrayLike, classes: int) -> Integers:
    """Return counts [true class, predicted class]. Images with a negative label are left out."""
    truth, answers = np.asarray(labels, np.int64), np.asarray(predicted, np.int64)
    cells = (truth * classes + answers)[truth >= 0]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def accuracy(counts: Integers) -> Accuracy:
    """Return the rates of a confusion matrix C [c, c].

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
        accuracy=float(correct.sum() / total),
        balanced=float(np.nanmean(recall)),
        majority=float(images.max() / total),
        recall=recall,
        false_positive_rate=false_positive_rate,
    )


def counted_share(right: int, images: int) -> Share:
    """Return the share `right` / `images`, with Wilson's interval."""
    reach = Z_90 * sqrt(right * (images - right) / images + Z_90**2 / 4)
    low, high = ((right + Z_90**2 / 2 + side * reach) / (images + Z_90**2) for side in (-1, 1))
    return Share(
        right / images, float(low) if right else 0.0, float(high) if right < images else 1.0
    )


class PairedMistakes(NamedTuple):
    """The numbers of images on which exactly one of two classifiers is wrong."""

    only_first: int
    only_second: int

    @classmethod
    def between(cls, first_wrong: Mask, second_wrong: Mask) -> "PairedMistakes":
        """Count them, from whether each classifier is wrong on the same images."""
        return cls(
            int(np.sum(first_wrong & ~second_wrong)), int(np.sum(second_wrong & ~first_wrong))
        )

    @property
    def p_value(self) -> float:
        """The p-value of McNemar's exact test: twice the binomial tail of the smaller count."""
        from scipy.special import bdtr

        return min(2 * float(bdtr(min(self), sum(self), 0.5)), 1)

    @property
    def may_be_chance(self) -> bool:
        """Whether two equally good classifiers could well differ this much."""
        return self.p_value >= SIGNIFICANCE


def log_probabilities(logits: NDArray, labels: Integers) -> Matrix:
    """Return log softmax(logits)[i, labels[i]] for each row i."""
    from scipy.special import log_softmax

    return log_softmax(logits.astype(np.float64), axis=1)[np.arange(len(labels)), labels]


def calibrating_scale(domains: Sequence[Labelled]) -> float:
    """Return the inverse temperature s that maximises Σ over domains of mean log softmax(s·z)[y].

    Each domain has logits z [n, c] and labels y [n]. This is temperature scaling (Guo et al.,
    2017). That domains count alike is ours.
    """
    from scipy.optimize import minimize_scalar

    samples = []
    for logits, labels in domains:
        rows = np.flatnonzero(labels >= 0)
        if len(rows):
            rows = rows[:: int(np.ceil(len(rows) / _MOST_CALIBRATING))]
            samples.append((logits[rows], labels[rows]))

    def loss(log_scale: float) -> float:
        return -sum(log_probabilities(np.exp(log_scale) * z, y).mean() for z, y in samples)

    return float(np.exp(minimize_scalar(loss, bounds=(-6, 4), method="bounded").x))


class Correlation(NamedTuple):
    """A rank correlation with its interval, and the number of pairs behind it."""

    rho: float
    low: float
    high: float
    n: int


def rank_correlation(scores: Matrix, outcomes: Matrix) -> float:
    """Return Spearman's ρ of two arrays [n], or raise `Undefined` where one has no order."""
    for name, values in (("score", scores), ("outcome", outcomes)):
        if values.min() == values.max():
            raise Undefined(f"Every {name} is the same, so there is no order to compare.")
    return float(pd.DataFrame(np.c_[scores, outcomes]).corr("spearman").iat[0, 1])


def spearman(scores: ArrayLike, outcomes: ArrayLike, level: float = 0.95) -> Correlation:
    """Return Spearman's ρ with an interval, over the entries [n] where neither array is NaN.

    The interval is tanh(z ± Φ⁻¹((1 + level) / 2) · σ), with Fisher's z = artanh ρ and
    σ² = (1 + ρ²/2) / (n − 3) (Bonett and Wright, 2000). It takes the entries to be independent.
    """
    both = np.array([scores, outcomes], np.float64)
    x, y = both[:, ~np.isnan(both).any(axis=0)]
    n = len(x)
    if n < 3:
        raise Undefined(f"A rank correlation needs at least three values, and has {n}.")
    rho = rank_correlation(x, y)
    if n == 3:
        return Correlation(rho, -1.0, 1.0, n)
    # A perfect order has no finite z: take it as one swap of neighbours short of perfect.
    nearly_one = 1 - 12 / (n * (n**2 - 1))
    z = np.arctanh(np.clip(rho, -nearly_one, nearly_one))
    reach = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt((1 + rho**2 / 2) / (n - 3))
    low, high = np.tanh([z - reach, z + reach]).tolist()
    return Correlation(rho, min(low, rho), max(high, rho), n)


def cluster_interval(
    scores: ArrayLike, outcomes: ArrayLike, clusters: ArrayLike, level: float = 0.95
) -> tuple[float, float]:
    """Return the percentile interval of ρ when whole clusters are drawn again, with replacement.

    All three are [n]. A draw that holds entry j w_j times gives entry i the rank
    Σ_j w_j ([x_j < x_i] + ½ [x_j = x_i]), and ρ is the w-weighted correlation of those ranks.
    This is the cluster bootstrap (Davison and Hinkley, 1997, section 3.8). It is seeded.
    """
    names, cluster_of = np.unique(clusters, return_inverse=True)
    even = np.full(len(names), 1 / len(names))
    draws = np.random.default_rng(0).multinomial(len(names), even, _BOOTSTRAP_DRAWS)
    weights = draws[:, cluster_of].astype(np.float64)
    # Less their mean, the ranks are half of the weighted sum of signs.
    x, y = (weights @ np.sign(v - v[:, None]) for v in np.array([scores, outcomes], np.float64))
    spread = np.sqrt(np.vecdot(weights, x * x) * np.vecdot(weights, y * y))
    ordered = spread > 0
    if not ordered.any():
        raise Undefined("No draw has an order to compare.")
    rho = np.vecdot(weights, x * y)[ordered] / spread[ordered]
    low, high = np.quantile(rho, [(1 - level) / 2, (1 + level) / 2]).clip(-1, 1).tolist()
    return low, high
