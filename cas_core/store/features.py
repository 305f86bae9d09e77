"""What a model's head reads of each image, with that head. It can be read a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cas_core.metrics.neighbours import Floats
from cas_core.spec.measure import Measurement
from cas_core.store.files import read_rows, verify_arrays
from cas_core.store.learner_folder import LearnerFolder

_ROWS_AT_ONCE = 4096
_LARGEST = np.finfo(np.float16).max


@dataclass(frozen=True, eq=False)
class Features:
    """One row a distinct image, by rising id. Ids are hashes, so the first rows are a fair draw."""

    path: Path
    ids: NDArray[np.int64]
    weight: Floats  # [c, d]
    bias: Floats

    def first(self, count: int | None = None) -> Floats:
        return self._rows(slice(0, count))

    def chunks(self) -> Iterator[Floats]:
        for start in range(0, len(self.ids), _ROWS_AT_ONCE):
            yield self._rows(slice(start, start + _ROWS_AT_ONCE))

    def of(self, ids: NDArray[np.int64]) -> Floats:
        """The rows of these images, in the order given."""
        places = np.searchsorted(self.ids, ids)
        found = np.empty((len(ids), self.weight.shape[1]), np.float32)
        for start in np.unique(places // _ROWS_AT_ONCE) * _ROWS_AT_ONCE:
            here = (start <= places) & (places < start + _ROWS_AT_ONCE)
            rows = slice(start, places[here].max() + 1)
            found[here] = self._rows(rows)[places[here] - start]
        return found

    def _rows(self, rows: slice) -> Floats:
        return read_rows(self.path, "features", rows).astype(np.float32)


def compact(features: Floats) -> NDArray[np.float16]:
    return features.clip(-_LARGEST, _LARGEST).astype(np.float16)


def write_features(
    folder: LearnerFolder,
    what: Measurement,
    ids: NDArray[np.int64],
    features: NDArray[np.float16],
    head: tuple[Floats, Floats],
) -> None:
    weight, bias = head
    folder.write_measurement(
        what, {"ids": ids, "features": features, "weight": weight, "bias": bias}
    )


def read_features(path: Path) -> Features:
    verify_arrays(path)
    return Features(path, *(read_rows(path, name) for name in ("ids", "weight", "bias")))
