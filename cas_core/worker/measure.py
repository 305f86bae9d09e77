"""Takes one measurement of a trained learner, and stores it."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from torch import Tensor

from cas_core.data.folds import candidate_rows, image_set, rows_of, sample_by_class
from cas_core.extraction.effects import extract, unit_means
from cas_core.extraction.measuring import measuring
from cas_core.feeds.feed import Feed
from cas_core.spec.measure import Extraction, ImageSet, Measurement, MeasurementKind
from cas_core.store.measurements import (
    Predictions,
    Sample,
    read_predictions,
    write_predictions,
    write_sample,
    write_table,
)
from cas_core.worker.loaded import Loaded

Progress = Callable[[int, int], None]


def predict(loaded: Loaded, what: Measurement, progress: Progress) -> None:
    domain = what.images.domain
    rows = rows_of(loaded.catalog(domain), loaded.learner.fold, what.images)
    logits = np.zeros((0, len(loaded.learner.classes)), np.float32)
    if len(rows):
        feed = loaded.feed(rows, domain, what.images.shift)
        with measuring(loaded.network):
            logits = feed.apply(loaded.network, loaded.images(domain).batch_size).cpu().numpy()
    found = Predictions(rows["id"].to_numpy(np.int64), rows["y"].to_numpy(np.int64), logits)
    write_predictions(loaded.learner.folder, what, found)


def measure_effects(loaded: Loaded, what: Measurement, progress: Progress) -> None:
    settings, folder = what.extraction, loaded.learner.folder
    assert settings is not None
    rows = candidate_rows(loaded.catalog(what.images.domain), loaded.learner.fold, what.images)
    if (rows["y"] < 0).any():
        predictions = folder.measurement_path(what.replace(kind="predictions", extraction=None))
        rows = rows.assign(y=read_predictions(predictions).logits.argmax(axis=1))
    sample, of_class = _sampled(loaded, rows, what.images, settings)
    means = _source_means(loaded, settings) if settings.effect.endswith("_mean") else None
    classes = len(loaded.learner.classes)
    table, activations = extract(loaded.network, of_class, classes, settings, means, progress)
    topped_up = (sample["split"] == "train").to_numpy() & (what.images.split == "val")
    write_sample(
        folder,
        what.replace(kind="activations", extraction=settings.method),
        Sample(sample["id"].to_numpy(), sample["y"].to_numpy(np.int64), topped_up, activations),
    )
    write_table(folder, what, table)  # last, since it marks the measurement as done


def _sampled(
    loaded: Loaded, rows: pd.DataFrame, images: ImageSet, settings: Extraction
) -> tuple[pd.DataFrame, Callable[[int], Tensor]]:
    """The rows behind an effect table, and a function that gives one class's as inputs."""
    sample = sample_by_class(rows, settings.images_per_class)
    feed: Feed = loaded.feed(rows, images.domain, images.shift)

    def of_class(k: int) -> Tensor:
        positions = sample.index[sample["y"] == k].to_numpy()
        return feed.take(positions) if len(positions) else Tensor()

    return sample, of_class


def _source_means(loaded: Loaded, settings: Extraction) -> tuple[Tensor, ...]:
    """Each unit's mean over the sampled images of every source."""
    fold = loaded.learner.fold
    sets = [image_set(fold, source) for source in fold.sources]
    samples = (
        _sampled(loaded, candidate_rows(loaded.catalog(), fold, s), s, settings) for s in sets
    )
    batches = (of_class(k) for sample, of_class in samples for k in sample["y"].unique())
    return unit_means(loaded.network, batches)


MEASURERS: dict[MeasurementKind, Callable[[Loaded, Measurement, Progress], None]] = {
    "predictions": predict,
    "effects": measure_effects,
}
