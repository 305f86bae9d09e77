"""Takes one measurement of a trained model, and stores it.

Measures a caller's own module, by the code that measures every model.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from cas_core.data.splits import candidate_rows, image_set, rows_of, sample_by_class
from cas_core.engine.extraction.effects import extract, unit_means
from cas_core.engine.extraction.knockout import sufficiency
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.feeds import Feed, PixelFeed
from cas_core.engine.loaded import Loaded
from cas_core.engine.networks.live import LiveNetwork
from cas_core.engine.training.batches import TrainingData
from cas_core.engine.training.projnorm import projnorm
from cas_core.errors import CasError
from cas_core.settings.added import CheckpointFacts
from cas_core.settings.measurements import (
    SUFFICIENCY_IMAGES,
    Extraction,
    ImageSet,
    Measurement,
    MeasurementKind,
    Shift,
)
from cas_core.settings.names import Units
from cas_core.study.damage import missing_measurements
from cas_core.study.effects import Activations, EffectTable, prune
from cas_core.study.files import write_record
from cas_core.study.measurements import (
    Predictions,
    Sample,
    compact,
    read_predictions,
    read_table,
    write_features,
    write_predictions,
    write_sample,
    write_table,
)
from cas_core.study.records import TrainingRecord

Progress = Callable[[int, int], None]

_IMAGES_AT_ONCE = 4096


def predict(loaded: Loaded, what: Measurement, progress: Progress) -> None:
    rows = rows_of(loaded.catalog(what.images.domain), loaded.learner.fold, what.images)
    _write_predictions(loaded, what, rows, _one_pass(loaded, what.images, rows, progress)[0])


def measure_features(loaded: Loaded, what: Measurement, progress: Progress) -> None:
    """The same pass gives the predictions, which are kept unless the study has them."""
    folder, head = loaded.learner.folder, loaded.network.head
    rows = rows_of(loaded.catalog(what.images.domain), loaded.learner.fold, what.images)
    logits, features = _one_pass(loaded, what.images, rows, progress, head.in_features)
    predictions = what.replace(kind="predictions")
    if not folder.measurement_path(predictions).exists():
        _write_predictions(loaded, predictions, rows, logits)
    weight = head.weight.detach().cpu().numpy()
    bias = np.zeros_like(weight[:, 0]) if head.bias is None else head.bias.detach().cpu().numpy()
    write_features(folder, what, np.unique(rows["id"].to_numpy(np.int64)), features, (weight, bias))


def measure_effects(loaded: Loaded, what: Measurement, progress: Progress) -> None:
    settings, folder = what.extraction, loaded.learner.folder
    assert settings is not None
    rows = candidate_rows(loaded.catalog(what.images.domain), loaded.learner.fold, what.images)
    if (rows["y"] < 0).any():
        rows = rows.assign(y=_predicted(loaded, what))
    sample, of_class = _sampled(loaded, rows, what.images, settings.images_per_class)
    table, activations = _extracted(loaded, of_class, settings, progress)
    topped_up = (sample["split"] == "train").to_numpy() & (what.images.split == "val")
    write_sample(
        folder,
        what.replace(kind="activations", extraction=settings.method),
        Sample(sample["id"].to_numpy(), sample["y"].to_numpy(np.int64), topped_up, activations),
    )
    write_table(folder, what, table)  # last, since it marks the measurement as done


def screen(loaded: Loaded, what: Measurement, progress: Progress) -> None:
    """A table that keeps no unit, so that no edge is measured: it costs about three passes."""
    assert what.extraction is not None
    settings = what.extraction.model_copy(update={"mode": "linear", "k_max": 0})
    rows = candidate_rows(loaded.catalog(), loaded.learner.fold, what.images)
    _, of_class = _sampled(loaded, rows, what.images, settings.images_per_class)
    table, _ = _extracted(loaded, of_class, settings, progress)
    write_table(loaded.learner.folder, what, table)


def check_sufficiency(loaded: Loaded, what: Measurement, progress: Progress) -> None:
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


def measure_projnorm(loaded: Loaded, what: Measurement, progress: Progress) -> None:
    learner, domain = loaded.learner, what.images.domain
    rows = rows_of(loaded.catalog(domain), learner.fold, what.images)
    target = TrainingData(loaded.images(domain), rows.assign(y=_predicted(loaded, what)), rows[:0])
    classes = len(learner.classes)
    distance = projnorm(learner.spec, loaded.backbone, classes, loaded.training_data, target)
    learner.folder.write_measurement(what, {"distance": np.array(distance)})


def _one_pass(
    loaded: Loaded, images: ImageSet, rows: pd.DataFrame, progress: Progress, width: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The logits of each row, and the first `width` features of each distinct image, by id."""
    network, classes = loaded.network, len(loaded.learner.classes)
    _, first, place = np.unique(rows["id"], return_index=True, return_inverse=True)
    logits = np.zeros((len(first), classes), np.float32)
    features = np.zeros((len(first), width), np.float16)

    def both(inputs: Tensor) -> Tensor:
        read = network.features(inputs)
        return torch.cat([network.head(read), read[:, :width]], dim=1)

    feed, size = (
        loaded.feed(rows, images.domain, images.shift),
        loaded.images(images.domain).batch_size,
    )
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
    """The model's class for each image of a measurement's set."""
    predictions = what.replace(kind="predictions", extraction=None)
    return read_predictions(loaded.learner.folder.measurement_path(predictions)).logits.argmax(1)


def _sampled(
    loaded: Loaded, rows: pd.DataFrame, images: ImageSet, per_class: int
) -> tuple[pd.DataFrame, Callable[[int], Tensor]]:
    """The rows behind an effect table, and a function that gives one class's as inputs."""
    sample = sample_by_class(rows, per_class)
    feed: Feed = loaded.feed(rows, images.domain, images.shift)

    def of_class(k: int) -> Tensor:
        positions = sample.index[sample["y"] == k].to_numpy()
        return feed.take(positions) if len(positions) else Tensor()

    return sample, of_class


def _extracted(
    loaded: Loaded, of_class: Callable[[int], Tensor], settings: Extraction, progress: Progress
) -> tuple[EffectTable, Activations]:
    means = None
    if settings.effect.endswith("_mean"):
        means = _source_means(loaded, settings.units, settings.images_per_class)
    network = loaded.network.with_units(settings.units)
    return extract(network, of_class, len(loaded.learner.classes), settings, means, progress)


@lru_cache(maxsize=1)
def _source_means(loaded: Loaded, units: Units, per_class: int) -> tuple[Tensor, ...]:
    """Each unit's mean over the sampled images of every source."""
    fold = loaded.learner.fold
    sets = [image_set(fold, source) for source in fold.sources]
    samples = (
        _sampled(loaded, candidate_rows(loaded.catalog(), fold, s), s, per_class) for s in sets
    )
    batches = (of_class(k) for sample, of_class in samples for k in sample["y"].unique())
    return unit_means(loaded.network.with_units(units), batches)


MEASURERS: dict[MeasurementKind, Callable[[Loaded, Measurement, Progress], None]] = {
    "predictions": predict,
    "features": measure_features,
    "effects": measure_effects,
    "screen": screen,
    "sufficiency": check_sufficiency,
    "projnorm": measure_projnorm,
}


class Live:
    """A module that has been checked on images of the size that it will see."""

    def __init__(self, module: nn.Module, sites: Sequence[str], image_size: int) -> None:
        weight = next(module.parameters(), None) if isinstance(module, nn.Module) else None
        if weight is None or weight.dtype != torch.float32:
            raise CasError("The model must be a torch.nn.Module with float32 weights.")
        example = weight.new_zeros(2, 3, image_size, image_size)
        try:
            self._network = LiveNetwork(
                module, [sites] if isinstance(sites, str) else sites, example
            )
        except (RuntimeError, AssertionError) as error:
            raise CasError(f"The module fails on images of {image_size} px: {error}") from error
        self.sites = [layer.site for layer in self._network.layers]
        self.found = CheckpointFacts(
            backbone=type(module).__name__, outputs=self._network.head.out_features
        )
        self.key = _identity(module)

    def measure(
        self, workspace: Path, study: str, learner: str, wanted: Sequence[Measurement]
    ) -> None:
        loaded = _LoadedLive(workspace, study, learner, self._network)
        folder = loaded.learner.folder
        write_record(folder.training_path, TrainingRecord(device=loaded.device.type))
        for what in missing_measurements(folder, wanted):
            MEASURERS[what.kind](loaded, what, lambda done, total: None)


class _LoadedLive(Loaded):
    def __init__(self, workspace: Path, study: str, learner: str, network: LiveNetwork) -> None:
        weight = network.head.weight
        super().__init__(workspace, study, learner, str(weight.device))
        added = self.learner.record.added
        assert added is not None
        network.keep_outputs(added.outputs)
        self.network = network  # type: ignore[assignment]
        self._mean, self._std = weight.new_tensor([added.mean, added.std]).view(2, 3, 1, 1)

    def feed(self, rows: pd.DataFrame, domain: str, shift: Shift | None = None) -> Feed:
        return PixelFeed(self.images(domain).pixels(rows, shift), self._normalised)

    def _normalised(self, images: Tensor) -> Tensor:
        return (images - self._mean) / self._std


def _identity(module: nn.Module) -> str:
    digest = hashlib.sha256(repr(module).encode())
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:24]
