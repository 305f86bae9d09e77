"""How predictions, effect tables and activations are laid out as named arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.layers import Layer
from cas_core.circuits.table import Activations, EffectTable
from cas_core.spec.measure import Measurement
from cas_core.store.files import Arrays, read_arrays, read_header
from cas_core.store.learner_folder import LearnerFolder

_TABLE_SEQUENCES = ("nodes", "kept", "exact", "edges", "edge_scales")


@dataclass(frozen=True, eq=False)
class Predictions:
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
    folder.write_measurement(what, vars(found))


def read_predictions(path: Path) -> Predictions:
    arrays = read_arrays(path)
    logits = arrays["logits"].astype(np.float32, copy=False)
    return Predictions(arrays["ids"], arrays["labels"], logits)


def write_table(folder: LearnerFolder, what: Measurement, table: EffectTable) -> None:
    arrays: Arrays = {"counts": table.counts}
    for name in _TABLE_SEQUENCES:
        arrays |= _numbered(name, getattr(table, name))
    folder.write_measurement(what, arrays, layers=table.layers)


def read_table(path: Path) -> EffectTable:
    arrays = read_arrays(path)
    # An abridged study stores float16, in which squares would underflow.
    arrays |= _numbered("nodes", [np.asarray(x, np.float32) for x in _sequence("nodes", arrays)])
    return EffectTable(
        layers=tuple(Layer(*layer) for layer in read_header(path)["layers"]),
        counts=arrays["counts"],
        **{name: _sequence(name, arrays) for name in _TABLE_SEQUENCES},
    )


def write_sample(folder: LearnerFolder, what: Measurement, sample: Sample) -> None:
    arrays: Arrays = {
        "ids": sample.ids,
        "classes": sample.classes,
        "topped_up": sample.topped_up,
        "features": sample.activations.features,
    }
    folder.write_measurement(what, arrays | _numbered("units", sample.activations.units))


def read_sample(path: Path) -> Sample:
    arrays = read_arrays(path)
    activations = Activations(arrays["features"], _sequence("units", arrays))
    return Sample(arrays["ids"], arrays["classes"], arrays["topped_up"], activations)


def _numbered(name: str, arrays: Sequence[NDArray[Any]]) -> Arrays:
    return {f"{name}.{index}": array for index, array in enumerate(arrays)}


def _sequence(name: str, arrays: Arrays) -> tuple[NDArray[Any], ...]:
    length = sum(key.startswith(f"{name}.") for key in arrays)
    return tuple(arrays[f"{name}.{index}"] for index in range(length))
