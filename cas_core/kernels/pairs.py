"""What every kernel is asked for: κ of some pairs of circuits, with word of its progress."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Progress = Callable[[float], None]


class Pairs(NamedTuple):
    """Pair p is circuit `rows[p]` of the first set with circuit `columns[p]` of the second."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]

    @property
    def size(self) -> int:
        return len(self.rows)


def all_pairs(rows: int, columns: int) -> Pairs:
    """Every cell of a matrix, row by row."""
    return Pairs(*np.divmod(np.arange(rows * columns), columns))


def ignore_progress(share: float) -> None:
    """The progress callback of a caller that does not watch."""
