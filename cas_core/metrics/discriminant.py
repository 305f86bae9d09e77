"""Fisher's linear discriminant, for images whose classes are known only as probabilities."""

import numpy as np

from cas_core.metrics.neighbours import Floats


def discriminant(places: Floats, shares: Floats, shrinkage: float) -> tuple[Floats, Floats]:
    """Weight [c, r] and bias [c] of the log-likelihood of `places` [n, r], given `shares` [n, c].

    With class means μ_k and their shared covariance Σ, drawn towards a sphere by `shrinkage`:
    w_k = Σ⁻¹ μ_k and b_k = −w_k·μ_k / 2. It holds no prior.
    """
    sizes = shares.sum(axis=0) + 1e-3
    means = shares.T @ places / sizes[:, None]
    within = (places.T @ places - (means.T * sizes) @ means) / len(places)
    sphere = (np.trace(within) / len(within) + 1e-6) * np.eye(len(within), dtype=np.float32)
    weight = np.linalg.solve((1 - shrinkage) * within + shrinkage * sphere, means.T).T
    return weight, -(weight * means).sum(axis=1) / 2
