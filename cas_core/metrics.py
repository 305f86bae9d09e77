"""How well a model classifies, all from one confusion matrix.

Temperature scaling (Guo et al., "On Calibration of Modern Neural Networks", ICML 2017).

Spearman's rank correlation, without the second that importing scipy.stats takes.

Two classifiers' answers to the same images.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cas_core.errors import Undefined

Z_90 = 1.6448536269514722


# Logits [n, c] and labels [n], which are negative where an image has none.
Labelled = tuple[NDArray[np.float32], NDArray[np.int64]]

_MOST_CALIBRATING = 500  # images of a domain


Matrix = NDArray[np.float64]


_DRAWS = 2000


_UNLIKELY = 0.05


Floats = NDArray[np.float32]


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


def softmax(logits: NDArray) -> NDArray:
    lead = np.exp(logits - logits.max(axis=1, keepdims=True))
    return lead / lead.sum(axis=1, keepdims=True)


def log_probabilities(logits: NDArray, labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """log softmax(logits)[i, labels[i]] for each row i."""
    gaps = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return gaps[np.arange(len(labels)), labels] - np.log(np.exp(gaps).sum(axis=1))


def calibrating_scale(domains: Sequence[Labelled]) -> float:
    """The inverse temperature s that maximises Σ over domains of mean log softmax(s·z)[y].

    Each domain has logits z [n, c] and labels y [n]. That domains count alike is ours.
    """
    from scipy.optimize import minimize_scalar  # every command would pay for its import

    known = [(z[y >= 0], y[y >= 0]) for z, y in domains if (y >= 0).any()]
    strides = (slice(None, None, -(-len(y) // _MOST_CALIBRATING)) for _, y in known)
    samples = [(z[s], y[s]) for (z, y), s in zip(known, strides, strict=True)]

    def loss(log_scale: float) -> float:
        return -sum(log_probabilities(np.exp(log_scale) * z, y).mean() for z, y in samples)

    return float(np.exp(minimize_scalar(loss, bounds=(-6, 4), method="bounded").x))


class Correlation(NamedTuple):
    rho: float
    low: float
    high: float
    n: int


def spearman(scores: ArrayLike, outcomes: ArrayLike, level: float = 0.95) -> Correlation:
    """Spearman's ρ: Pearson's correlation of the ranks of two [n] arrays, where neither is NaN.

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
    """The percentile interval of ρ when whole clusters are drawn again, with replacement.

    All three are [n]. A draw that holds entry j w_j times gives entry i the rank
    Σ_j w_j ([x_j < x_i] + ½ [x_j = x_i]), and ρ is the w-weighted correlation of those ranks.
    This is the cluster bootstrap (Davison and Hinkley, 1997, section 3.8). It is seeded.
    """
    names, cluster_of = np.unique(clusters, return_inverse=True)
    even = np.full(len(names), 1 / len(names))
    weights = np.random.default_rng(0).multinomial(len(names), even, _DRAWS)[:, cluster_of] * 1.0
    # Less their mean, the ranks are half of the weighted sum of signs.
    x, y = (weights @ np.sign(v - v[:, None]) for v in np.array([scores, outcomes], np.float64))
    spread = np.sqrt(np.vecdot(weights, x * x) * np.vecdot(weights, y * y))
    if not (ordered := spread > 0).any():
        raise Undefined("No draw has an order to compare.")
    rho = np.vecdot(weights, x * y)[ordered] / spread[ordered]
    low, high = np.quantile(rho, [(1 - level) / 2, (1 + level) / 2]).clip(-1, 1).tolist()
    return low, high


def rank_correlation(scores: Matrix, outcomes: Matrix) -> float:
    """corr(rank x, rank y) for x and y [n]. Ties share their mean rank (Spearman, 1904)."""
    for name, values in (("score", scores), ("outcome", outcomes)):
        if values.min() == values.max():
            raise Undefined(f"Every {name} is the same, so there is no order to compare.")
    return float(np.corrcoef(_ranks(scores), _ranks(outcomes))[0, 1])


def _ranks(values: Matrix) -> Matrix:
    """Tied values share the mean of their ranks."""
    _, positions, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[positions]


class Discord(NamedTuple):
    """The numbers of images on which exactly one of the two is wrong."""

    only_first: int
    only_second: int

    @property
    def p_value(self) -> float:
        """McNemar's exact test: twice the binomial tail of the smaller count, at even odds."""
        from scipy.special import bdtr  # every command would pay for its import

        return min(2 * float(bdtr(min(self), sum(self), 0.5)), 1)

    @property
    def may_be_chance(self) -> bool:
        return self.p_value >= _UNLIKELY
