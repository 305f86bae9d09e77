"""Working through a stack of edge blocks, one block for each class or pair of classes."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

# A batch of this many values and its temporaries stay in the processor's cache.
_BATCH_VALUES = 120_000


def batches(count: int, values_each: int) -> Iterator[slice]:
    size = max(1, _BATCH_VALUES // max(values_each, 1))
    return (slice(start, start + size) for start in range(0, count, size))


def take_columns(blocks: NDArray, columns: NDArray[np.intp]) -> NDArray:
    """Each block of [n, rows, m] cut to its own columns [n, K], faster than take_along_axis."""
    return blocks[np.arange(len(blocks))[:, None], :, columns].mT
