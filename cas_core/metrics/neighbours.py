"""Images as directions in a model's feature space, and which of them lie close together."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats = NDArray[np.float32]
Links: TypeAlias = "csr_array"  # [n, m]: how strongly each image is tied to each known one

_ROWS_AT_ONCE = 1024


def unit(rows: Floats) -> Floats:
    return rows / np.maximum(np.sqrt(np.einsum("nd,nd->n", rows, rows)), 1e-12)[:, None]


class Axes(NamedTuple):
    """The principal axes of some features [n, d], after each is centred and scaled to length 1."""

    mean: Floats  # [d]
    directions: Floats  # [d, r]
    spreads: Floats  # [r], falling

    @classmethod
    def of(cls, features: Floats, count: int) -> "Axes":
        from sklearn.utils.extmath import randomized_svd  # every command would pay for its import

        mean, count = features.mean(axis=0), max(min(count, *features.shape), 1)
        _, spreads, rows = randomized_svd(unit(features - mean), count, n_iter=2, random_state=0)
        # The floor keeps whitening from blowing up an axis that holds only rounding.
        return cls(mean, rows.T, np.maximum(spreads, 0.02 * spreads[0] + 1e-6))

    def place(self, features: Floats) -> Floats:
        return unit(features - self.mean) @ self.directions


def nearest(queries: Floats, known: Floats, count: int) -> Links:
    """A 1 for each query's `count` neighbours among `known`, by inner product.

    The very nearest is left out, as it is the query itself wherever that is known.
    """
    from scipy.sparse import csr_array

    found = []
    for start in range(0, len(queries), _ROWS_AT_ONCE):
        distance = -queries[start : start + _ROWS_AT_ONCE] @ known.T
        distance[np.arange(len(distance)), distance.argmin(axis=1)] = np.inf
        found.append(np.argpartition(distance, count - 1, axis=1)[:, :count].copy())
    columns = np.concatenate(found).ravel()
    links = np.ones(len(columns), np.float32), columns, np.arange(0, len(columns) + 1, count)
    return csr_array(links, shape=(len(queries), len(known)))


def mean_over(links: Links, values: Floats) -> Floats:
    """Each row's weighted mean of the `values` [m, c] that it links to."""
    return links @ values / links.sum(axis=1)[:, None]
