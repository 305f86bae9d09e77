"""The published scores that CAS is compared with.

CKA, SVCCA and RSA say how alike a model's features are in two source domains. Each takes two arrays
[n, d] whose rows are paired, as by `pair_by_class`. ATC, ALine-D and the nuclear norm see the
held-out domain's images, but none of its labels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from cas_core.circuits.noise import Pair
from cas_core.errors import Undefined
from cas_core.metrics import Matrix, rank_correlation
from cas_core.study.learner import Learner
from cas_core.study.memo import cached

_FEWEST_PAIRS = 3
_VARIANCE_KEPT = 0.99
# With about as many directions as images, any two sets of features correlate perfectly.
_PAIRS_A_DIRECTION = 5


# Beyond these agreements the probit magnifies sampling error, and ALine-D leaves the pair out.
_LOWEST_AGREEMENT, _HIGHEST_AGREEMENT = 0.05, 0.98


def pair_by_class(
    first_labels: ArrayLike, second_labels: ArrayLike, seed: int = 0
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return rows of two image sets, paired at random within each class and used once."""
    generator = np.random.default_rng(seed)
    first, second = np.asarray(first_labels), np.asarray(second_labels)
    pairs: list[tuple[int, int]] = []
    for label in np.intersect1d(first, second):
        ours, theirs = (generator.permutation(np.flatnonzero(x == label)) for x in (first, second))
        pairs += zip(ours, theirs, strict=False)
    rows, columns = np.array(pairs, np.intp).reshape(-1, 2).T
    return rows, columns


def linear_cka(first: ArrayLike, second: ArrayLike) -> float:
    """Return ‖XᵀY‖² / (‖XᵀX‖ ‖YᵀY‖) in Frobenius norms, for centred features X, Y [n, d].

    Source: Kornblith et al. (2019).
    """
    x, y = _centred(first), _centred(second)
    if len(x) <= x.shape[1]:  # the same number from the smaller, n × n products
        x, y = x @ x.T, y @ y.T
        return float(np.vdot(x, y) / (np.linalg.norm(x) * np.linalg.norm(y)))
    return float(np.sum((x.T @ y) ** 2) / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)))


def svcca(first: ArrayLike, second: ArrayLike) -> float:
    """Return the mean singular value of UᵀV: the mean canonical correlation (Raghu et al., 2017).

    U [n, p] and V [n, q] are the centred features' leading left singular vectors: enough for 99 %
    of the variance, and (ours) at most n / 5.
    """
    overlap = _leading_directions(first).T @ _leading_directions(second)
    return float(np.linalg.svd(overlap, compute_uv=False).clip(0, 1).mean())


def rsa(first: ArrayLike, second: ArrayLike) -> float:
    """Return Spearman's ρ between the domains' distances D_ij = 1 − corr(x_i, x_j), for i < j.

    Source: Kriegeskorte, Mur and Bandettini (2008).
    """
    return rank_correlation(_distances(first), _distances(second))


def _checked(features: ArrayLike) -> Matrix:
    values = np.asarray(features, np.float64)
    if len(values) < _FEWEST_PAIRS:
        raise Undefined(f"Features are compared on at least {_FEWEST_PAIRS} pairs of images.")
    if not np.isfinite(values).all() or (values == values[0]).all():
        raise Undefined("The features are the same for every image, or not finite.")
    return values


def _centred(features: ArrayLike) -> Matrix:
    values = _checked(features)
    return values - values.mean(axis=0)


def _leading_directions(features: ArrayLike) -> Matrix:
    """Return them from the smaller of XXᵀ and XᵀX, which is quicker than an SVD of X.

    Squaring loses only the faintest directions, and none of those is kept.
    """
    x = _centred(features)
    is_wide = len(x) <= x.shape[1]
    variances, vectors = (np.flip(a, -1) for a in np.linalg.eigh(x @ x.T if is_wide else x.T @ x))
    needed = np.searchsorted(np.cumsum(variances), _VARIANCE_KEPT * np.sum(variances)) + 1
    kept = min(int(needed), max(1, len(x) // _PAIRS_A_DIRECTION))
    return vectors[:, :kept] if is_wide else x @ vectors[:, :kept] / np.sqrt(variances[:kept])


def _distances(features: ArrayLike) -> Matrix:
    values = _checked(features)
    values = values - values.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(values, axis=1, keepdims=True)
    values /= np.where(norms > 0, norms, 1)
    return 1 - (values @ values.T)[np.triu_indices(len(values), 1)]


def atc(source_logits: ArrayLike, source_labels: ArrayLike, target_logits: ArrayLike) -> float:
    """Return P_target(confidence > t), with t such that P_source(confidence > t) = source accuracy.

    Logits are [n, c] and [m, c], labels [n], and confidence is the highest probability. Source:
    "average thresholded confidence" (Garg et al., 2022).
    """
    source = _checked_logits(source_logits)
    mistakes = np.count_nonzero(source.argmax(axis=1) != np.asarray(source_labels))
    confidences = np.r_[-np.inf, np.sort(_confidence(source)), np.inf]
    threshold = confidences[mistakes : mistakes + 2].mean()
    return float(np.mean(_confidence(_checked_logits(target_logits)) > threshold))


def nuclear_norm(target_logits: ArrayLike) -> float:
    """Return Σ σ_i(P) / √(n · min(n, c)), over the singular values of P = softmax(logits).

    It is 1 when predictions are certain and spread evenly over the classes (Deng et al., 2023).
    """
    logits = _checked_logits(target_logits)
    probabilities = scipy.special.softmax(logits, axis=1)
    images, classes = probabilities.shape
    return float(np.linalg.norm(probabilities, "nuc") / np.sqrt(images * min(images, classes)))


def aline_d(
    source_predicted: ArrayLike, source_labels: ArrayLike, target_predicted: ArrayLike
) -> Matrix:
    """Return each model's estimated target accuracy Φ(w_i), from how pairs of models agree.

    With g = Φ⁻¹, source accuracies a, and agreements s on the source and t on the target, w solves

        (w_i + w_j) / 2 = g(t_ij) + slope · ((g(a_i) + g(a_j)) / 2 − g(s_ij))

    by least squares, where the slope is that of g(t) on g(s) (Baek et al., 2022). Predicted classes
    are [models, images], on the same images for all. An undetermined estimate is NaN.
    """
    source, target = np.asarray(source_predicted), np.asarray(target_predicted)
    if len(source) < 3:
        raise Undefined(f"ALine-D needs at least three models, and has {len(source)}.")
    if not (source.size and target.size):
        raise Undefined("ALine-D needs predictions on source and on target images.")
    i, j = np.triu_indices(len(source), 1)
    agreement = np.array(
        [[np.mean(x[a] == x[b]) for a, b in zip(i, j, strict=True)] for x in (source, target)]
    )
    usable = ((agreement >= _LOWEST_AGREEMENT) & (agreement <= _HIGHEST_AGREEMENT)).all(axis=0)
    i, j, (on_source, on_target) = i[usable], j[usable], scipy.special.ndtri(agreement[:, usable])
    if len(i) < 3 or np.ptp(on_source) == 0:
        raise Undefined(
            "ALine-D needs three pairs of models that agree on 5 to 98 % of the images, "
            "and not all equally often."
        )
    slope = np.polyfit(on_source, on_target, 1)[0]
    half_an_image = 0.5 / source.shape[1]  # keeps the probit of a perfect accuracy finite
    accuracy = np.mean(source == np.asarray(source_labels), axis=1)
    probit = scipy.special.ndtri(accuracy.clip(half_an_image, 1 - half_an_image))
    design = (np.eye(len(source))[i] + np.eye(len(source))[j]) / 2
    inverse = np.linalg.pinv(design, rtol=1e-9)
    estimates = scipy.special.ndtr(inverse @ (on_target + slope * (design @ probit - on_source)))
    return np.where(np.isclose((inverse @ design).diagonal(), 1), estimates, np.nan)


def _checked_logits(logits: ArrayLike) -> Matrix:
    values = np.asarray(logits, np.float64)
    if not values.size or not np.isfinite(values).all():
        raise Undefined("This score needs finite predictions on at least one image.")
    return values


def _confidence(logits: Matrix) -> Matrix:
    """Return the log-odds of the highest probability, which keep their order near 1."""
    ordered = np.sort(logits, axis=1)
    return ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)


LIKENESS: dict[str, Callable[[Any, Any], float]] = {"cka": linear_cka, "svcca": svcca, "rsa": rsa}


@cached()
def feature_likeness(learner: Learner, name: str) -> float:
    """Return `cka`, `svcca` or `rsa`, as the mean over a model's pairs of sources."""
    if (stored := learner.stored_statistic(name)) is not None:
        return float(stored)

    def between(pair: Pair) -> float:
        first, second = map(learner.sample, pair)
        rows, columns = pair_by_class(first.classes, second.classes)
        features = first.activations.features[rows], second.activations.features[columns]
        return LIKENESS[name](*features)

    if not learner.source_pairs:
        raise Undefined("It needs two source domains, and this fold has one.")
    return float(np.mean([between(pair) for pair in learner.source_pairs]))
