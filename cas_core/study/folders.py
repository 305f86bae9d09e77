"""One model's files.

One study's files. Opening a study writes nothing to it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Literal

import pandas as pd

from cas_core.data.catalog import COLUMNS, Catalog
from cas_core.errors import CasError
from cas_core.settings.measurements import Measurement
from cas_core.settings.presets import EDITIONS, Edition
from cas_core.study.files import (
    Arrays,
    DamagedFile,
    MissingFile,
    checksum,
    read_arrays,
    read_header,
    read_record,
    write_arrays,
    write_bytes,
    write_record,
)
from cas_core.study.records import (
    FORMAT_VERSION,
    CatalogRecord,
    CatalogRows,
    Edits,
    Failure,
    LearnerRecord,
    Manifest,
    TrainingRecord,
    Versioned,
)

_editing = Lock()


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


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def manifest_path(self) -> Path:
        return self.path / "study.json"

    @property
    def edits_path(self) -> Path:
        return self.path / "edits.json"

    @property
    def thumbnails_path(self) -> Path:
        return self.path / "thumbnails"

    def exists(self) -> bool:
        return self.manifest_path.exists()

    def create(self, description: str = "") -> None:
        """Start the study, or check that the one already here can be added to."""
        if self.exists():
            self.manifest()
        else:
            manifest = Manifest(
                format_version=FORMAT_VERSION, description=description, presets=max(EDITIONS)
            )
            write_record(self.manifest_path, manifest)

    def manifest(self) -> Manifest:
        remedy = f'Restore it, or put {{"format_version": {FORMAT_VERSION}}} in it.'
        # The version alone first: a later format may have changed every other field.
        found = read_record(self.manifest_path, Versioned, remedy).format_version
        if found > FORMAT_VERSION:
            raise CasError(
                f"The study {self.name!r} has format {found}, and this version "
                f"reads up to format {FORMAT_VERSION}. Upgrade cas-dashboard to open it."
            )
        return read_record(self.manifest_path, Manifest, remedy)

    def presets(self) -> Edition:
        """Those that the study was made with; for one that is yet to be made, the latest."""
        edition = self.manifest().presets if self.exists() else max(EDITIONS)
        if edition not in EDITIONS:
            raise CasError(
                f"The study {self.name!r} has presets of a later version. "
                "Upgrade cas-dashboard to add to it."
            )
        return EDITIONS[edition]

    def edits(self) -> Edits:
        remedy = "Mend it, or run the study again to set it aside."
        return read_record(self.edits_path, Edits, remedy) if self.edits_path.exists() else Edits()

    def edit(self, change: Callable[[Edits], object]) -> None:
        with _editing:
            edits = self.edits()
            change(edits)
            write_record(self.edits_path, edits)

    def learner(self, learner_id: str) -> LearnerFolder:
        return LearnerFolder(self.path / "learners" / learner_id)

    def learners(self) -> list[LearnerFolder]:
        records = sorted(self.path.glob("learners/*/learner.json"))
        return [LearnerFolder(record.parent) for record in records]

    def weights_path(self, key: str) -> Path:
        """Where a backbone's weights lie when they cannot be downloaded."""
        return self.path / "weights" / f"{key}.safetensors"

    def catalog_path(self, key: str) -> Path:
        return self.path / "catalogs" / key / "catalog.json"

    def write_catalog(self, catalog: Catalog, role: Literal["data", "assessed"] = "data") -> None:
        rows = CatalogRows(**{column: catalog.images[column].tolist() for column in COLUMNS})
        if len(catalog.looks):
            rows.look = catalog.looks[catalog.images["id"]].tolist()
        path = self.catalog_path(catalog.key)
        write_bytes(path.with_name("images.json"), rows.model_dump_json().encode())
        record = CatalogRecord(
            key=catalog.key,
            role=role,
            fingerprints=catalog.fingerprints,
            classes=catalog.classes,
            counts={name: dict(row) for name, row in catalog.counts.iterrows()},
            layout=catalog.layout,
            problems=catalog.problems,
            notes=catalog.notes,
            window=catalog.window,
        )
        write_record(path, record)

    def catalog_records(self) -> list[CatalogRecord]:
        """Every catalog, the one used last at the end."""
        paths = self.path.glob("catalogs/*/catalog.json")
        records = (read_record(path, CatalogRecord) for path in paths)
        return sorted(records, key=lambda record: record.used)

    def catalog(self, record: CatalogRecord) -> Catalog:
        path = self.catalog_path(record.key).with_name("images.json")
        if not path.exists():
            raise MissingFile(path)
        rows = read_record(path, CatalogRows)
        images = pd.DataFrame({column: getattr(rows, column) for column in COLUMNS})
        looks = pd.Series(rows.look, images["id"][: len(rows.look)], str)
        looks = looks[~looks.index.duplicated()]
        return Catalog(images, record.layout, record.problems, record.notes, record.window, looks)

    def window(self) -> str | None:
        """How the study's latest data scales deep images."""
        data = [record for record in self.catalog_records() if record.role == "data"]
        return data[-1].window if data else None
