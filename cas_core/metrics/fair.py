"""The similarity behind `cas_fair`, which can compare architectures. It is ours."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cas_core.kernels.pairs import Matrix

SHARE = 0.25


def fair_similarity(first: Sequence[NDArray], second: Sequence[NDArray]) -> Matrix:
    """S_ij = Σ_l w_l (a_li · b_lj) / Σ_l w_l.

    `first` and `second` hold node effects in two domains, one [c, w_l] a layer. a and b are those
    effects on each class's strongest `SHARE` of a layer's units, scaled to unit norm.
    """
    total = np.zeros((len(first[0]), len(second[0])))
    for a, b in zip(map(_strongest, first), map(_strongest, second), strict=True):
        total += a.shape[1] * (a @ b.T)
    return total / sum(effects.shape[1] for effects in first)


def _strongest(effects: NDArray) -> Matrix:
    ranks = np.argsort(-np.abs(effects), axis=1, kind="stable").argsort(axis=1)
    kept = np.where(ranks < math.ceil(SHARE * effects.shape[1]), effects, 0).astype(np.float64)
    norms = np.linalg.norm(kept, axis=1, keepdims=True)
    return kept / np.where(norms > 0, norms, 1)
