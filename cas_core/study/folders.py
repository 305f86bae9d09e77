"""Where each file of a study lies, and how its records are read and written.

docs/format.md lists the files. Reading writes nothing: what an earlier version stored is brought up
to date in memory, by `migrations.py`.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, Literal

import pandas as pd

from cas_core.data.catalog import COLUMNS, Catalog
from cas_core.errors import CasError
from cas_core.settings.measurements import Measurement
from cas_core.study import migrations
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
from cas_core.study.migrations import FORMAT_VERSION
from cas_core.study.records import (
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
    """The files of one model."""

    path: Path

    @property
    def id(self) -> str:
        """The model's name in its study."""
        return self.path.name

    @property
    def record_path(self) -> Path:
        """The file of its `LearnerRecord`."""
        return self.path / "learner.json"

    @property
    def weights_path(self) -> Path:
        """The file of the weights that were trained."""
        return self.path / "weights.safetensors"

    @property
    def diagnostics_path(self) -> Path:
        """The file of the arrays that its objective made to describe it."""
        return self.path / "diagnostics.safetensors"

    @property
    def repair_path(self) -> Path:
        """The file that says which images a repair used."""
        return self.path / "repair.safetensors"

    @property
    def checkpoint_path(self) -> Path:
        """The file of an unfinished training."""
        return self.path / "checkpoint.safetensors"

    @property
    def training_path(self) -> Path:
        """The file of its `TrainingRecord`, which marks it as trained."""
        return self.path / "training.json"

    @property
    def failure_path(self) -> Path:
        """The file that says why its last task failed."""
        return self.path / "failure.json"

    def measurement_path(self, measurement: Measurement) -> Path:
        """Return the file that holds a measurement, or else where it is to be written.

        A file is known by its header, since an earlier version gave the same one another name.
        """
        path = self.path / "measurements" / f"{measurement.kind}-{measurement.key}.safetensors"
        if path.exists():
            return path
        for other in path.parent.glob(f"{measurement.kind}-*.safetensors"):
            with suppress(FileNotFoundError, DamagedFile):
                if measurement_in(other) == measurement:
                    return other
        return path

    def measurement_paths(self) -> list[Path]:
        """Return the files of all its measurements."""
        return sorted((self.path / "measurements").glob("*.safetensors"))

    def has_weights(self) -> bool:
        """Return whether it is trained, and its weights are here."""
        return self.training_path.exists() and self.weights_path.exists()

    def record(self) -> LearnerRecord:
        """Read what the model is."""
        return read_record(self.record_path, LearnerRecord, migrate=migrations.learner_record)

    def training(self) -> TrainingRecord | None:
        """Read how its training went, if it is trained."""
        path = self.training_path
        return read_record(path, TrainingRecord) if path.exists() else None

    def failure(self) -> Failure | None:
        """Read why its last task failed, if it did."""
        path = self.failure_path
        return read_record(path, Failure) if path.exists() else None

    def fits(self, backbone_magnitude: float) -> bool:
        """Return whether a backbone may be the one that its adapters were trained on."""
        training = self.training()
        fitted_to = training.backbone_magnitude if training else None
        return not fitted_to or math.isclose(fitted_to, backbone_magnitude, rel_tol=1e-4)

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
        """Store a measurement's arrays, under a header that says what was measured."""
        described = {
            "format_version": FORMAT_VERSION,
            "measurement": measurement.model_dump(mode="json"),
        }
        write_arrays(self.measurement_path(measurement), arrays, described | header)

    def damaged_files(self) -> list[Path]:
        """Read every result whole, and return those that fail."""
        damaged = []
        results = [self.training_path, self.weights_path, self.diagnostics_path, self.repair_path]
        for path in filter(Path.exists, results + self.measurement_paths()):
            try:
                if path == self.training_path:
                    self.training()
                else:
                    read_arrays(path)
            except DamagedFile:
                damaged.append(path)
        return damaged

    def _last_checksum(self) -> int | None:
        if training := self.training():
            return training.checksum
        return checksum(read_arrays(self.weights_path)) if self.weights_path.exists() else None


def measurement_in(path: Path) -> Measurement:
    """Return what a measurement's file says that it holds."""
    status = path.stat()
    return _measurement_in(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=2**14)
def _measurement_in(path: Path, *version: int) -> Measurement:
    try:
        return Measurement(**migrations.measurement_header(read_header(path))["measurement"])
    except (CasError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(path) from error


@dataclass(frozen=True)
class StudyFolder:
    """The files of one study, which need not exist yet."""

    path: Path

    @property
    def name(self) -> str:
        """The study's name."""
        return self.path.name

    @property
    def manifest_path(self) -> Path:
        """The file of its `Manifest`, which marks the folder as a study."""
        return self.path / "study.json"

    @property
    def edits_path(self) -> Path:
        """The file of its `Edits`."""
        return self.path / "edits.json"

    @property
    def thumbnails_path(self) -> Path:
        """The folder of the small copies of its images that an archive may bring."""
        return self.path / "thumbnails"

    @property
    def backbones_path(self) -> Path:
        """The folder of the backbones' weights that cannot be downloaded."""
        return self.path / "weights"

    def exists(self) -> bool:
        """Return whether the study has been made."""
        return self.manifest_path.exists()

    def create(self, description: str = "") -> None:
        """Start the study, or make the one that is here ready to be added to.

        One of an earlier format is marked as today's, so that earlier versions leave it alone.
        """
        if not self.exists():
            manifest = Manifest(format_version=FORMAT_VERSION, description=description)
            write_record(self.manifest_path, manifest)
        manifest = self.manifest()
        if manifest.format_version < FORMAT_VERSION:
            manifest.format_version = FORMAT_VERSION
            write_record(self.manifest_path, manifest)

    def manifest(self) -> Manifest:
        """Read the manifest, and refuse a study of a later format."""
        remedy = f'Restore it, or put {{"format_version": {FORMAT_VERSION}}} in it.'
        # The version alone first: a later format may have changed every other field.
        found = read_record(self.manifest_path, Versioned, remedy).format_version
        if found > FORMAT_VERSION:
            raise CasError(
                f"The study {self.name!r} has format {found}, and this version "
                f"reads up to format {FORMAT_VERSION}. Upgrade cas-dashboard to open it."
            )
        return read_record(self.manifest_path, Manifest, remedy)

    def edits(self) -> Edits:
        """Read what users have changed by hand."""
        remedy = "Mend it, or run the study again to set it aside."
        return read_record(self.edits_path, Edits, remedy) if self.edits_path.exists() else Edits()

    def edit(self, change: Callable[[Edits], object]) -> None:
        """Let a function change the edits in place, and store them."""
        with _editing:
            edits = self.edits()
            change(edits)
            write_record(self.edits_path, edits)

    def learner(self, learner_id: str) -> LearnerFolder:
        """Return the folder of a model, which need not exist yet."""
        return LearnerFolder(self.path / "learners" / learner_id)

    def learners(self) -> list[LearnerFolder]:
        """Return the folders of the models that have a record, by id."""
        records = sorted(self.path.glob("learners/*/learner.json"))
        return [LearnerFolder(record.parent) for record in records]

    def learner_records(self) -> dict[str, LearnerRecord | None]:
        """Read every model's record, by its id. It is None where it is missing or damaged."""
        records: dict[str, LearnerRecord | None] = {}
        for path in sorted(self.path.glob("learners/*/")):
            try:
                records[path.name] = LearnerFolder(path).record()
            except (FileNotFoundError, DamagedFile):
                records[path.name] = None
        return records

    def weights_path(self, key: str) -> Path:
        """Return where a backbone's weights lie when they cannot be downloaded."""
        return self.backbones_path / f"{key}.safetensors"

    def catalog_path(self, key: str) -> Path:
        """Return the file of a `CatalogRecord`. The catalog's rows lie beside it."""
        return self.path / "catalogs" / key / "catalog.json"

    def write_catalog(self, catalog: Catalog, role: Literal["data", "assessed"] = "data") -> None:
        """Store a catalog as the one that was used last."""
        rows = CatalogRows(**{column: catalog.images[column].tolist() for column in COLUMNS})
        if "group" in catalog.images:
            rows.group = catalog.images["group"].tolist()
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
        """Read every catalog but its rows. The one that was used last is at the end."""
        paths = self.path.glob("catalogs/*/catalog.json")
        records = (read_record(path, CatalogRecord) for path in paths)
        return sorted(records, key=lambda record: record.used)

    def catalog(self, record: CatalogRecord) -> Catalog:
        """Read a whole catalog."""
        path = self.catalog_path(record.key).with_name("images.json")
        if not path.exists():
            raise MissingFile(path)
        rows = read_record(path, CatalogRows)
        images = pd.DataFrame({column: getattr(rows, column) for column in COLUMNS})
        if rows.group:
            images["group"] = rows.group
        looks = pd.Series(rows.look, images["id"][: len(rows.look)], str)
        looks = looks[~looks.index.duplicated()]
        return Catalog(images, record.layout, record.problems, record.notes, record.window, looks)

    def window(self) -> str | None:
        """Return how the study's latest data scales deep images."""
        data = [record for record in self.catalog_records() if record.role == "data"]
        return data[-1].window if data else None
