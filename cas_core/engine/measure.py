"""Takes one measurement of a trained model, and stores it in the model's folder.

`MEASURERS` names the function for each kind. Each writes whole files, the one that marks the
measurement as done last, so a task may be killed at any moment.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cas_core.data.splits import candidate_rows, image_set, rows_of, sample_by_class
from cas_core.engine.extraction.effects import extract, unit_means
from cas_core.engine.extraction.knockout import sufficiency
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.feeds import Feed
from cas_core.engine.loaded import Loaded
from cas_core.engine.training.batches import TrainingData
from cas_core.engine.training.projnorm import projnorm
from cas_core.settings.measurements import (
    SUFFICIENCY_IMAGES,
    Extraction,
    ImageSet,
    Measurement,
    MeasurementKind,
)
from cas_core.settings.names import Units
from cas_core.study.effects import Activations, EffectTable, prune
from cas_core.study.files import DamagedFile
from cas_core.study.folders import measurement_in
from cas_core.study.measurements import (
    Features,
    Predictions,
    Sample,
    compact,
    read_features,
    read_predictions,
    read_table,
    write_features,
    write_predictions,
    write_sample,
    write_table,
)

CountProgress = Callable[[int, int], None]  # hears how many steps are done, and of how many

_IMAGES_AT_ONCE = 4096  # between two reports of progress


def predict(loaded: Loaded, what: Measurement, progress: CountProgress) -> None:
    """Store the logits of a set of images."""
    rows = rows_of(loaded.catalog(what.images.domain), loaded.learner.fold, what.images)
    logits, _ = _one_pass(loaded, what.images, rows, progress)
    _write_predictions(loaded, what, rows, logits)


def measure_features(loaded: Loaded, what: Measurement, progress: CountProgress) -> None:
    """Store the features of a set of images, and its logits too unless the study has them."""
    folder, head = loaded.learner.folder, loaded.network.head
    rows = rows_of(loaded.catalog(what.images.domain), loaded.learner.fold, what.images)
    logits, features = _pass_over_unseen(loaded, what.images, rows, progress)
    predictions = what.replace(kind="predictions")
    if not folder.measurement_path(predictions).exists():
        _write_predictions(loaded, predictions, rows, logits)
    weight = head.weight.detach().cpu().numpy()
    bias = np.zeros_like(weight[:, 0]) if head.bias is None else head.bias.detach().cpu().numpy()
    write_features(folder, what, np.unique(rows["id"].to_numpy(np.int64)), features, (weight, bias))


def measure_effects(loaded: Loaded, what: Measurement, progress: CountProgress) -> None:
    """Store the effect table of a sample of each class, and that sample's activations.

    Where any image lacks a label, the classes are those drawn by the estimate. The model's own
    answers would hide its drift, so until there is an estimate nothing is stored.
    """
    settings, folder = what.extraction, loaded.learner.folder
    assert settings is not None
    rows = candidate_rows(loaded.catalog(what.images.domain), loaded.learner.fold, what.images)
    if (rows["y"] < 0).any():
        if what.images.domain not in loaded.drawn_classes:
            return
        rows = rows.assign(y=loaded.drawn_classes[what.images.domain])
    sample, of_class = _sampled(loaded, rows, what.images, settings.images_per_class)
    table, activations = _extracted(loaded, of_class, settings, progress)
    topped_up = (sample["split"] == "train").to_numpy() & (what.images.split == "val")
    write_sample(
        folder,
        what.replace(kind="activations", extraction=settings.method),
        Sample(sample["id"].to_numpy(), sample["y"].to_numpy(np.int64), topped_up, activations),
    )
    write_table(folder, what, table)  # last, since it marks the measurement as done


def screen(loaded: Loaded, what: Measurement, progress: CountProgress) -> None:
    """Store a table of first-order node effects only. Without edges it costs about three passes."""
    assert what.extraction is not None
    settings = what.extraction.model_copy(update={"mode": "linear", "k_max": 0})
    rows = candidate_rows(loaded.catalog(), loaded.learner.fold, what.images)
    _, of_class = _sampled(loaded, rows, what.images, settings.images_per_class)
    table, _ = _extracted(loaded, of_class, settings, progress)
    write_table(loaded.learner.folder, what, table)


def check_sufficiency(loaded: Loaded, what: Measurement, progress: CountProgress) -> None:
    """Store how well each class is recognised with only its circuit switched on."""
    folder, setting = loaded.learner.folder, what.setting
    assert setting is not None
    table = read_table(folder.measurement_path(what.replace(kind="effects", setting=None)))
    rows = candidate_rows(loaded.catalog(), loaded.learner.fold, what.images)
    sample, of_class = _sampled(loaded, rows, what.images, SUFFICIENCY_IMAGES)
    inputs = torch.cat([of_class(k) for k in sample["y"].unique()])
    circuits = prune(table, setting.k, setting.epsilon)
    found = sufficiency(loaded.network, [(inputs, sample["y"].to_numpy())], circuits)
    arrays = {
        f"{part}.{name}": values
        for part, rates in found._asdict().items()
        for name, values in rates._asdict().items()
    }
    folder.write_measurement(what, arrays | {"k": np.array(setting.k)})


def measure_projnorm(loaded: Loaded, what: Measurement, progress: CountProgress) -> None:
    """Store ProjNorm's distance on a domain, which trains the model twice more."""
    learner, domain = loaded.learner, what.images.domain
    rows = rows_of(loaded.catalog(domain), learner.fold, what.images)
    target = TrainingData(loaded.images(domain), rows.assign(y=_predicted(loaded, what)), rows[:0])
    classes = len(learner.classes)
    distance = projnorm(learner.spec, loaded.backbone, classes, loaded.training_data, target)
    learner.folder.write_measurement(what, {"distance": np.array(distance)})


def _pass_over_unseen(
    loaded: Loaded, images: ImageSet, rows: pd.DataFrame, progress: CountProgress
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `_one_pass` does, but take from the study each new image that it has measured."""
    ids, width = np.unique(rows["id"].to_numpy(np.int64)), loaded.network.head.in_features
    logits = np.zeros((len(ids), len(loaded.learner.classes)), np.float32)
    features, unseen = np.zeros((len(ids), width), np.float16), np.ones(len(ids), bool)
    for stored, answers in _measured_domains(loaded) if images.split == "all" else ():
        here = unseen & np.isin(ids, stored.ids)
        distinct, first = np.unique(answers.ids, return_index=True)
        logits[here] = answers.logits[first[distinct.searchsorted(ids[here])]]
        features[here], unseen[here] = stored.of(ids[here]), False
    if unseen.any():
        rest = rows[rows["id"].isin(ids[unseen])].reset_index(drop=True)
        found, features[unseen] = _one_pass(loaded, images, rest, progress, width)
        logits[ids.searchsorted(rest["id"])] = found
    return logits[ids.searchsorted(rows["id"])], features


def _measured_domains(loaded: Loaded) -> Iterator[tuple[Features, Predictions]]:
    """Yield a model's features and predictions on each new domain, now and as it once was."""
    folder = loaded.learner.folder
    for path in folder.measurement_paths():
        with suppress(DamagedFile, FileNotFoundError):
            what = measurement_in(path) if path.name.startswith("features") else None
            if what and what.images.split == "all":
                answers = folder.measurement_path(what.replace(kind="predictions"))
                yield read_features(path), read_predictions(answers)


def _one_pass(
    loaded: Loaded, images: ImageSet, rows: pd.DataFrame, progress: CountProgress, width: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's logits, and the first `width` features of each distinct image, by id."""
    network, classes = loaded.network, len(loaded.learner.classes)
    _, first, place = np.unique(rows["id"], return_index=True, return_inverse=True)
    logits = np.zeros((len(first), classes), np.float32)
    features = np.zeros((len(first), width), np.float16)

    def both(inputs: Tensor) -> Tensor:
        read = network.features(inputs)
        return torch.cat([network.head(read), read[:, :width]], dim=1)

    feed = loaded.feed(rows, images.domain, images.shift)
    size = loaded.images(images.domain).batch_size
    with measuring(network):
        for start in range(0, len(first), _IMAGES_AT_ONCE):
            part = start + np.argsort(first[start : start + _IMAGES_AT_ONCE])
            found = feed.apply(both, size, first[part]).cpu().numpy()
            logits[part], features[part] = found[:, :classes], compact(found[:, classes:])
            progress(start + len(part), len(first))
    return logits[place], features


def _write_predictions(
    loaded: Loaded, what: Measurement, rows: pd.DataFrame, logits: np.ndarray
) -> None:
    found = Predictions(rows["id"].to_numpy(np.int64), rows["y"].to_numpy(np.int64), logits)
    write_predictions(loaded.learner.folder, what, found)


def _predicted(loaded: Loaded, what: Measurement) -> np.ndarray:
    """Return the model's class for each image of a measurement's set."""
    predictions = what.replace(kind="predictions", extraction=None)
    return read_predictions(loaded.learner.folder.measurement_path(predictions)).logits.argmax(1)


def _sampled(
    loaded: Loaded, rows: pd.DataFrame, images: ImageSet, per_class: int
) -> tuple[pd.DataFrame, Callable[[int], Tensor]]:
    """Return the rows behind an effect table, and a function that gives one class's inputs."""
    sample = sample_by_class(rows[rows["y"] >= 0], per_class)
    feed: Feed = loaded.feed(rows, images.domain, images.shift)

    def of_class(k: int) -> Tensor:
        positions = sample.index[sample["y"] == k].to_numpy()
        return feed.take(positions) if len(positions) else Tensor()

    return sample, of_class


def _extracted(
    loaded: Loaded, of_class: Callable[[int], Tensor], settings: Extraction, progress: CountProgress
) -> tuple[EffectTable, Activations]:
    means = None
    if settings.effect.endswith("_mean"):
        means = _source_means(loaded, settings.units, settings.images_per_class)
    network = loaded.network.with_units(settings.units)
    return extract(network, of_class, len(loaded.learner.classes), settings, means, progress)


@lru_cache(maxsize=1)
def _source_means(loaded: Loaded, units: Units, per_class: int) -> tuple[Tensor, ...]:
    """Return each unit's mean over the sampled images of every source."""
    fold = loaded.learner.fold
    sets = [image_set(fold, source) for source in fold.sources]
    samples = (
        _sampled(loaded, candidate_rows(loaded.catalog(), fold, s), s, per_class) for s in sets
    )
    batches = (of_class(k) for sample, of_class in samples for k in sample["y"].unique())
    return unit_means(loaded.network.with_units(units), batches)


MEASURERS: dict[MeasurementKind, Callable[[Loaded, Measurement, CountProgress], None]] = {
    "predictions": predict,
    "features": measure_features,
    "effects": measure_effects,
    "screen": screen,
    "sufficiency": check_sufficiency,
    "projnorm": measure_projnorm,
}
