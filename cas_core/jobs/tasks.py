"""From what is wanted to the tasks that are still to do."""

from collections.abc import Iterable

from cas_core.jobs.planning import Report, Wanted
from cas_core.store.files import DamagedFile, write_record
from cas_core.store.learner_folder import LearnerFolder
from cas_core.store.records import LearnerRecord
from cas_core.store.study_folder import StudyFolder


def enrol(study: StudyFolder, wanted: Iterable[Wanted], warn: Report) -> list[Wanted]:
    """Record each learner in the study, drop its damaged files, and keep those with work to do."""
    unfinished = []
    for each in wanted:
        folder = study.learner(each.id)
        _record(folder, each.record)
        for path in folder.damaged_files():
            warn(f"{path} is damaged, and will be redone.")
            path.unlink()
        folder.failure_path.unlink(missing_ok=True)
        measured = all(folder.measurement_path(m).exists() for m in each.measurements)
        if not (measured and folder.has_weights()):
            unfinished.append(each)
    return unfinished


def _record(folder: LearnerFolder, record: LearnerRecord) -> None:
    """Write the record, keeping the extractions that earlier runs asked for."""
    try:
        earlier = folder.record()
    except (FileNotFoundError, DamagedFile):
        earlier = None
    kept = [e for e in earlier.extractions if e not in record.extractions] if earlier else []
    record = record.model_copy(update={"extractions": (*kept, *record.extractions)})
    if record != earlier:
        write_record(folder.record_path, record)
