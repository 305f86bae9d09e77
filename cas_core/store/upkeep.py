"""What a study lacks, and what a run mends before it adds to one."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cas_core.errors import CasError
from cas_core.spec.measure import Measurement
from cas_core.spec.pool import pretraining_key
from cas_core.store.files import PARTIAL_SUFFIX, DamagedFile, read_arrays, read_record
from cas_core.store.learner_folder import LearnerFolder
from cas_core.store.records import CatalogRecord, LearnerRecord, now
from cas_core.store.study_folder import StudyFolder


def missing_measurements(folder: LearnerFolder, wanted: Iterable[Measurement]) -> list[Measurement]:
    return [m for m in wanted if not all(folder.measurement_path(f).exists() for f in _files(m))]


def mend_study(study: StudyFolder, warn: Callable[[str], None]) -> None:
    """Clear away what killed runs left, and what would keep the study from opening.

    Only the run that holds the study may call this. One of a newer format is refused untouched.
    """
    if study.exists():
        study.manifest()
    for path in list(_own_files(study.path)):
        if path.name.endswith(PARTIAL_SUFFIX):
            path.unlink(missing_ok=True)
    try:
        study.edits()
    except DamagedFile as damage:
        kept = damage.path.replace(damage.path.with_stem(f"edits-damaged-{now():%Y%m%d-%H%M%S}"))
        warn(f"{damage.path} is damaged. It is kept as {kept.name}, and the defaults apply.")
    for path in study.path.glob("catalogs/*/catalog.json"):
        try:
            read_record(path, CatalogRecord)
        except DamagedFile:
            warn(f"{path} is damaged. A run on the same data writes it again.")
            path.unlink()


def drop_damaged(folder: LearnerFolder, warn: Callable[[str], None]) -> None:
    """Delete a model's damaged results, so that they count as missing."""
    for path in folder.damaged_files():
        warn(f"{path} is damaged, and will be redone.")
        if path == folder.diagnostics_path:  # only training writes it
            folder.weights_path.unlink(missing_ok=True)
        path.unlink()


def drop_damaged_backbones(
    study: StudyFolder, wanted: Iterable[LearnerRecord], warn: Callable[[str], None]
) -> None:
    """The run trains such a `convnet` again. No model's own weights are touched here."""
    keys = {pretraining_key(record.spec, record.fold) for record in wanted}
    for path in filter(Path.exists, (study.weights_path(key) for key in keys if key)):
        try:
            read_arrays(path)
        except DamagedFile:
            warn(f"{path} is damaged, and will be redone.")
            path.unlink()


def has_its_backbone(study: StudyFolder, folder: LearnerFolder, record: LearnerRecord) -> bool:
    """Adapters fit only the `convnet` that they were trained on, and a redone one may differ."""
    if not (key := pretraining_key(record.spec, record.fold)):
        return True
    try:
        state = read_arrays(study.weights_path(key))
        learnt = (array for name, array in state.items() if name.endswith(("weight", "bias")))
        return folder.fits(sum(float(abs(array).sum()) for array in learnt))
    except (FileNotFoundError, DamagedFile):
        return False


def _files(measurement: Measurement) -> Iterator[Measurement]:
    yield measurement
    if measurement.kind == "effects" and measurement.extraction:
        yield measurement.replace(kind="activations", extraction=measurement.extraction.method)


def _own_files(study: Path) -> Iterator[Path]:
    """A link in a stranger's study would have a run write outside it."""
    for parent, folders, names in os.walk(study):
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink():
                raise CasError(f"{path} is a link, so no run may add to this study.")
            yield path
