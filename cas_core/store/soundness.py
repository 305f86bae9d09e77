"""Reads each of a study's files whole, to tell which are damaged."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from cas_core.store.files import DamagedFile, read_record, verify_arrays
from cas_core.store.given_labels import GivenLabels
from cas_core.store.learner_folder import measurement_in
from cas_core.store.records import Failure, LearnerRecord, TrainingRecord
from cas_core.store.study_folder import StudyFolder

_RECORDS: dict[str, type[BaseModel]] = {
    "learners/*/learner.json": LearnerRecord,
    "learners/*/training.json": TrainingRecord,
    "learners/*/failure.json": Failure,
    "labels/*.json": GivenLabels,
}


def damaged_among(study: StudyFolder, files: Iterable[Path]) -> Iterator[Path]:
    """Raises `DamagedFile` for one that the study cannot be without, and yields any other."""
    study.manifest()
    study.edits()
    for catalog in study.catalog_records():
        study.catalog(catalog)
    for path in files:
        try:
            _read(study, path)
        except DamagedFile:
            yield path


def _read(study: StudyFolder, path: Path) -> None:
    if path.suffix == ".safetensors" and path.parent != study.thumbnails_path:  # no checksum
        verify_arrays(path)
        if path.parent.name == "measurements":
            measurement_in(path)
    for pattern, kind in _RECORDS.items():
        if path.relative_to(study.path).match(pattern):
            read_record(path, kind)
