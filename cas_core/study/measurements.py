"""How predictions, features, effect tables and activations are stored, as named arrays.

docs/format.md gives each array's name and shape. Features can be large, so they are kept as float16
and read a few rows at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas_core.metrics import Floats
from cas_core.settings.measurements import Measurement
from cas_core.study.effects import Activations, EffectTable, Layer
from cas_core.study.files import (
    Arrays,
    read_arrays,
    read_header,
    read_rows,
    read_slices,
    verify_arrays,
)
from cas_core.study.folders import LearnerFolder

_TABLE_SEQUENCES = ("nodes", "kept", "exact", "edges", "edge_scales")  # one array a layer or link
_ROWS_AT_ONCE = 4096
_LARGEST = np.finfo(np.float16).max


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's logits [n, c] on some images, with their ids and labels."""

    ids: NDArray[np.int64]
    labels: NDArray[np.int64]  # -1 where an image has none
    logits: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Sample:
    """The images behind an effect table, in class order, and what the model computed on them."""

    ids: NDArray[np.int64]
    classes: NDArray[np.int64]  # the label or, without one, the prediction
    topped_up: NDArray[np.bool_]  # a training image that stands in for a validation image
    activations: Activations


def write_predictions(folder: LearnerFolder, what: Measurement, found: Predictions) -> None:
    """Store predictions."""
    folder.write_measurement(what, vars(found))


def read_predictions(path: Path) -> Predictions:
    """Read predictions."""
    arrays = read_arrays(path)
    logits = arrays["logits"].astype(np.float32, copy=False)
    return Predictions(arrays["ids"], arrays["labels"], logits)


def write_table(folder: LearnerFolder, what: Measurement, table: EffectTable) -> None:
    """Store an effect table."""
    arrays: Arrays = {"counts": table.counts}
    for name in _TABLE_SEQUENCES:
        arrays |= _numbered(name, getattr(table, name))
    folder.write_measurement(what, arrays, layers=table.layers)


def read_table(path: Path) -> EffectTable:
    """Read an effect table."""
    arrays = read_arrays(path)
    # They may be stored as float16, in which their squares would underflow.
    arrays |= _numbered("nodes", [np.asarray(x, np.float32) for x in _sequence("nodes", arrays)])
    return EffectTable(
        layers=tuple(Layer(*layer) for layer in read_header(path)["layers"]),
        counts=arrays["counts"],
        **{name: _sequence(name, arrays) for name in _TABLE_SEQUENCES},
    )


def read_part_of_table(path: Path, outline: EffectTable, classes: Sequence[int]) -> EffectTable:
    """Return the table of a few classes. Only their edges are read, and the rest is `outline`'s."""
    names = [f"edges.{link}" for link in range(len(outline.edge_scales))]
    edges = tuple(read_slices(path, name, classes) for name in names)
    return replace(outline.select(classes), edges=edges)


def write_sample(folder: LearnerFolder, what: Measurement, sample: Sample) -> None:
    """Store the images and activations behind an effect table."""
    arrays: Arrays = {
        "ids": sample.ids,
        "classes": sample.classes,
        "topped_up": sample.topped_up,
        "features": sample.activations.features,
    }
    folder.write_measurement(what, arrays | _numbered("units", sample.activations.units))


def read_sample(path: Path) -> Sample:
    """Read the images and activations behind an effect table."""
    arrays = read_arrays(path)
    activations = Activations(arrays["features"], _sequence("units", arrays))
    return Sample(arrays["ids"], arrays["classes"], arrays["topped_up"], activations)


def _numbered(name: str, arrays: Sequence[NDArray[Any]]) -> Arrays:
    return {f"{name}.{index}": array for index, array in enumerate(arrays)}


def _sequence(name: str, arrays: Arrays) -> tuple[NDArray[Any], ...]:
    length = sum(key.startswith(f"{name}.") for key in arrays)
    return tuple(arrays[f"{name}.{index}"] for index in range(length))


@dataclass(frozen=True, eq=False)
class Features:
    """What a model's head reads of each image, with that head.

    There is one row for each distinct image, by rising id. Ids are hashes, so the first rows are a
    fair draw.
    """

    path: Path
    ids: NDArray[np.int64]
    weight: Floats  # [c, d]
    bias: Floats

    def first(self, count: int | None = None) -> Floats:
        """Read the first rows, or all of them."""
        return self._rows(slice(0, count))

    def chunks(self) -> Iterator[Floats]:
        """Read all rows, a few thousand at a time."""
        for start in range(0, len(self.ids), _ROWS_AT_ONCE):
            yield self._rows(slice(start, start + _ROWS_AT_ONCE))

    def of(self, ids: NDArray[np.int64]) -> Floats:
        """Read the rows of these images, in the order given."""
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
    """Return features as they are stored: as float16, clipped to its range."""
    return features.clip(-_LARGEST, _LARGEST).astype(np.float16)


def write_features(
    folder: LearnerFolder,
    what: Measurement,
    ids: NDArray[np.int64],
    features: NDArray[np.float16],
    head: tuple[Floats, Floats],
) -> None:
    """Store features, with the weight and bias of the head that reads them."""
    weight, bias = head
    folder.write_measurement(
        what, {"ids": ids, "features": features, "weight": weight, "bias": bias}
    )


def read_features(path: Path) -> Features:
    """Verify a file of features, and return the means to read its rows."""
    verify_arrays(path)
    return Features(path, *(read_rows(path, name) for name in ("ids", "weight", "bias")))
