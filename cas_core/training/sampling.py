"""Which images a step trains on.

Every draw is a function of the seed and the step alone, so a resumed run needs no sampler state.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Indices = NDArray[np.int64]

# Images are shuffled a window of neighbouring ids at a time. Ids are hashes, so a window is a fair
# sample; it also lies in a few shards, so a data set larger than the cache is read once an epoch.
_WINDOW = 1024


class _Cycle:
    """An endless sequence of `items`, in a new order on each pass."""

    def __init__(self, items: Indices, *seed: int) -> None:
        self._items, self._seed = items, seed
        self._lap, self._order = -1, items

    def __getitem__(self, position: int) -> int:
        lap, offset = divmod(position, len(self._items))
        if lap != self._lap:
            rng = np.random.default_rng([*self._seed, lap])
            windows = np.array_split(self._items, -(-len(self._items) // _WINDOW))
            shuffled = [rng.permutation(windows[w]) for w in rng.permutation(len(windows))]
            self._lap, self._order = lap, np.concatenate(shuffled)
        return int(self._order[offset])


class _Domain:
    """Visits its strata once each in every round, and each stratum's images in turn."""

    def __init__(self, strata: list[Indices], *seed: int) -> None:
        self._strata = [_Cycle(items, *seed, 1 + n) for n, items in enumerate(strata)]
        self._turns = _Cycle(np.arange(len(strata)), *seed, 0)

    def __getitem__(self, position: int) -> int:
        if len(self._strata) == 1:
            return self._strata[0][position]
        return self._strata[self._turns[position]][position // len(self._strata)]


class Sampler:
    """Draws `batch_size` rows from each domain; with `balance`, evenly over its classes."""

    def __init__(self, rows: pd.DataFrame, batch_size: int, balance: bool, seed: int) -> None:
        self._batch_size = batch_size
        by_id = rows.reset_index(drop=True).sort_values("id", kind="stable")
        self._domains = []
        for number, (_, domain) in enumerate(by_id.groupby("domain")):
            strata = [group for _, group in domain.groupby("y")] if balance else [domain]
            self._domains.append(_Domain([s.index.to_numpy() for s in strata], seed, number))

    def draw(self, step: int) -> Indices:
        """Positions in the rows, one domain after another."""
        positions = range(step * self._batch_size, (step + 1) * self._batch_size)
        return np.array([domain[position] for domain in self._domains for position in positions])


def shuffle_labels(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The same images and class counts in each domain, with no link between the two."""
    rng = np.random.default_rng(seed)
    return rows.assign(y=rows.groupby("domain")["y"].transform(rng.permutation))
