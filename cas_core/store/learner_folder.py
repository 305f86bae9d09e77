"""One model's files."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cas_core.errors import CasError
from cas_core.spec.measure import Measurement
from cas_core.store.files import (
    Arrays,
    DamagedFile,
    checksum,
    read_arrays,
    read_header,
    read_record,
    write_arrays,
    write_record,
)
from cas_core.store.records import Failure, LearnerRecord, TrainingRecord


@dataclass(frozen=True)
class LearnerFolder:
    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def record_path(self) -> Path:
        return self.path / "learner.json"

    @property
    def weights_path(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def diagnostics_path(self) -> Path:
        return self.path / "diagnostics.safetensors"

    @property
    def repair_path(self) -> Path:
        return self.path / "repair.safetensors"

    @property
    def checkpoint_path(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def training_path(self) -> Path:
        return self.path / "training.json"

    @property
    def failure_path(self) -> Path:
        return self.path / "failure.json"

    def measurement_path(self, measurement: Measurement) -> Path:
        return self.path / "measurements" / f"{measurement.kind}-{measurement.key}.safetensors"

    def has_weights(self) -> bool:
        return self.training_path.exists() and self.weights_path.exists()

    def record(self) -> LearnerRecord:
        return read_record(self.record_path, LearnerRecord)

    def training(self) -> TrainingRecord | None:
        path = self.training_path
        return read_record(path, TrainingRecord) if path.exists() else None

    def fits(self, backbone_magnitude: float) -> bool:
        """Whether a backbone may be the one that its adapters were trained on."""
        training = self.training()
        fitted_to = training.backbone_magnitude if training else None
        return not fitted_to or math.isclose(fitted_to, backbone_magnitude, rel_tol=1e-4)

    def failure(self) -> Failure | None:
        path = self.failure_path
        return read_record(path, Failure) if path.exists() else None

    def write_trained(self, weights: Arrays, diagnostics: Arrays, record: TrainingRecord) -> None:
        """Store weights. Measurements of lost weights stay only if these are the same again."""
        record.checksum = checksum(weights)
        if record.checksum != self._last_checksum():
            for path in self.measurement_paths():
                path.unlink()
        write_arrays(self.weights_path, weights)
        if diagnostics:
            write_arrays(self.diagnostics_path, diagnostics)
        write_record(self.training_path, record)
        self.checkpoint_path.unlink(missing_ok=True)

    def write_measurement(self, measurement: Measurement, arrays: Arrays, **header: Any) -> None:
        described = {"measurement": measurement.model_dump(mode="json"), **header}
        write_arrays(self.measurement_path(measurement), arrays, described)

    def measurement_paths(self) -> list[Path]:
        return sorted((self.path / "measurements").glob("*.safetensors"))

    def damaged_files(self) -> list[Path]:
        """Read every result whole, and list those that fail."""
        damaged = []
        results = [self.training_path, self.weights_path, self.diagnostics_path, self.repair_path]
        for path in filter(Path.exists, results + self.measurement_paths()):
            try:
                _ = self.training() if path == self.training_path else read_arrays(path)
            except DamagedFile:
                damaged.append(path)
        return damaged

    def _last_checksum(self) -> int | None:
        if training := self.training():
            return training.checksum
        return checksum(read_arrays(self.weights_path)) if self.weights_path.exists() else None


def measurement_in(path: Path) -> Measurement:
    """What a measurement's file says it holds."""
    try:
        return Measurement(**read_header(path)["measurement"])
    except (CasError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(path) from error
