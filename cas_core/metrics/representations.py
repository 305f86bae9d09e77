"""How alike a model's features are in two domains: CKA, SVCCA and RSA.

Each takes two [n, d] arrays whose rows are paired, as by `pair_by_class`.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cas_core.errors import Undefined
from cas_core.kernels.pairs import Matrix
from cas_core.metrics.correlation import rank_correlation

_FEWEST_PAIRS = 3
_VARIANCE_KEPT = 0.99
# With about as many directions as images, any two sets of features correlate perfectly.
_PAIRS_A_DIRECTION = 5


def pair_by_class(
    first_labels: ArrayLike, second_labels: ArrayLike, seed: int = 0
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Rows of two image sets, paired at random within each class. No image is used twice."""
    generator = np.random.default_rng(seed)
    first, second = np.asarray(first_labels), np.asarray(second_labels)
    pairs: list[tuple[int, int]] = []
    for label in np.intersect1d(first, second):
        ours, theirs = (generator.permutation(np.flatnonzero(x == label)) for x in (first, second))
        pairs += zip(ours, theirs, strict=False)
    rows, columns = np.array(pairs, np.intp).reshape(-1, 2).T
    return rows, columns


def linear_cka(first: ArrayLike, second: ArrayLike) -> float:
    """‖XᵀY‖² / (‖XᵀX‖ ‖YᵀY‖) in Frobenius norms, for features X, Y [n, d] with centred columns.

    Source: Kornblith et al. (2019).
    """
    x, y = _centred(first), _centred(second)
    if len(x) <= x.shape[1]:  # the same number from the smaller, n × n products
        x, y = x @ x.T, y @ y.T
        return float(np.vdot(x, y) / (np.linalg.norm(x) * np.linalg.norm(y)))
    return float(np.sum((x.T @ y) ** 2) / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)))


def svcca(first: ArrayLike, second: ArrayLike) -> float:
    """The mean singular value of UᵀV, which is the mean canonical correlation (Raghu et al., 2017).

    U [n, p] and V [n, q] are the centred features' leading left singular vectors: enough for 99 %
    of the variance, and (ours) at most n / 5.
    """
    overlap = _leading_directions(first).T @ _leading_directions(second)
    return float(np.linalg.svd(overlap, compute_uv=False).clip(0, 1).mean())


def rsa(first: ArrayLike, second: ArrayLike) -> float:
    """Spearman's ρ between the domains' distances D_ij = 1 − corr(x_i, x_j), over rows i < j.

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
    """From the smaller of XXᵀ and XᵀX, which is several times quicker than an SVD of X.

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
