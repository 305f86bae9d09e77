"""The circuit alignment score of one similarity matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cas_core.circuits.table import EffectTable
from cas_core.errors import Undefined
from cas_core.kernels.pairs import Matrix


class Alignment(NamedTuple):
    cas: float
    same_class: float  # the mean of S's diagonal
    other_class: float  # the mean of its other cells


def alignment(similarities: ArrayLike) -> Alignment:
    """CAS = mean_i S_ii − mean_{i≠j} S_ij, from −1 to 1, and its two terms.

    S [c, c] holds the kernel of class i's circuit in one domain with class j's in another. A class
    with a NaN row or column (no images) is left out of both terms. Source: "Can Circuit Alignment
    Predict OOD Generalization?" (arXiv 2609.31996), here called the CAS paper.
    """
    same, other = split_cells(similarities)
    same_class, other_class = float(same.mean()), float(other.mean())
    return Alignment(same_class - other_class, same_class, other_class)


def class_shares(similarities: Matrix) -> Matrix:
    """[c], summing to CAS: S_kk / c − Σ_{j≠k} (S_kj + S_jk) / (2c(c − 1)) for S [c, c]. Ours."""
    same, other = split_cells(similarities)
    present = ~np.isnan(similarities.diagonal())
    counted = np.outer(present, present) & ~np.eye(len(present), dtype=bool)
    others = np.where(counted, np.nan_to_num(similarities), 0)
    entangled = (others.sum(axis=0) + others.sum(axis=1)) / (2 * len(other))
    return np.nan_to_num(similarities.diagonal()) / len(same) - entangled


def split_cells(similarities: ArrayLike) -> tuple[Matrix, Matrix]:
    """The same-class and the other-class cells, among the classes that both domains have."""
    matrix = np.asarray(similarities, np.float64)
    present = ~np.isnan(matrix.diagonal())
    shared = matrix[present][:, present]
    other = shared[~np.eye(len(shared), dtype=bool) & ~np.isnan(shared)]
    if not other.size:
        raise Undefined("CAS needs at least two classes with images in both domains.")
    return shared.diagonal(), other


def without_missing(similarities: Matrix, first: EffectTable, second: EffectTable) -> Matrix:
    """S with NaN in the row or column of each class that has no images in that domain."""
    measured = np.outer(first.counts.any(axis=0), second.counts.any(axis=0))
    return np.where(measured, similarities, np.nan)
