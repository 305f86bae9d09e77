"""Temperature scaling (Guo et al., "On Calibration of Modern Neural Networks", ICML 2017)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Logits [n, c] and labels [n], which are negative where an image has none.
Labelled = tuple[NDArray[np.float32], NDArray[np.int64]]

_MOST_CALIBRATING = 500  # images of a domain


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
