"""Correlations between features."""

from torch import Tensor


def correlation(first: Tensor, second: Tensor) -> Tensor:
    """Pearson's r [d, d] between the columns of two [n, d] arrays; 0 for a constant column."""
    return _z_score(first).T @ _z_score(second) / len(first)


def mean_squared_off_diagonal(matrix: Tensor) -> Tensor:
    d = len(matrix)
    return (matrix.square().sum() - matrix.diagonal().square().sum()) / max(d * (d - 1), 1)


def _z_score(columns: Tensor) -> Tensor:
    centred = columns - columns.mean(0)
    return centred / (centred.square().mean(0) + 1e-8).sqrt()
