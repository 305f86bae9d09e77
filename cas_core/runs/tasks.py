"""From what is wanted to the work that is still to do."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cas_core.data.catalog import Catalog
from cas_core.data.decoding import judge, stands_for
from cas_core.data.images import file_and_row
from cas_core.errors import CasError
from cas_core.runs.plans import Report, Wanted, checking
from cas_core.settings.base import key_of
from cas_core.settings.measurements import Measurement
from cas_core.settings.plugins import lacking_factory
from cas_core.study.damage import has_its_backbone, missing_measurements
from cas_core.study.files import DamagedFile, write_record
from cas_core.study.folders import LearnerFolder, StudyFolder
from cas_core.study.records import LearnerRecord
from cas_core.study.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Job:
    """What one model still needs."""

    wanted: Wanted
    untrained: bool
    missing: tuple[Measurement, ...]
    follows: bool = False  # a second task of its run for this model, which is sound without it

    @property
    def id(self) -> str:
        return self.wanted.id

    @property
    def name(self) -> str:
        return f"{self.id}+more" if self.follows else self.id

    @property
    def record(self) -> LearnerRecord:
        return self.wanted.record

    @cached_property
    def prefix(self) -> str:
        return prefix_of(self.record)


def prefix_of(record: LearnerRecord) -> str:
    """The same for models that load one backbone, and share its cached activations."""
    spec = record.spec
    pretrained_on = record.fold if spec.backbone == "convnet" and not spec.weights else None
    shape = spec.recipe.sites, spec.recipe.preprocessing, spec.ratio is None
    return key_of(spec.backbone, spec.weights, pretrained_on, shape)


def merged(wanted: Iterable[Wanted]) -> list[Wanted]:
    """Each model once, with all that any of a run's requests wants of it."""
    by_id: dict[str, Wanted] = {}
    for each in wanted:
        earlier = by_id.get(each.id, each)
        measurements = tuple(dict.fromkeys(earlier.measurements + each.measurements))
        by_id[each.id] = Wanted(each.id, _keeping(earlier.record, each.record), measurements)
    return list(by_id.values())


def unfinished(study: StudyFolder, wanted: Iterable[Wanted]) -> list[Job]:
    jobs = []
    for each in wanted:
        folder = study.learner(each.id)
        if (made := each.record.repaired) and not folder.has_weights():
            # Training would put another model under its name.
            again = shlex.join(["cas", "repair", study.name, made.domain, "--learner", made.parent])
            raise CasError(f"{each.id} has lost its weights. Delete it, or make it with `{again}`.")
        missing = missing_measurements(folder, each.measurements)
        if folder.has_weights() and not (made or has_its_backbone(study, folder, each.record)):
            jobs.append(Job(each, True, each.measurements))  # at most: the worker will know
        elif missing or not folder.has_weights():
            untrained = not (folder.has_weights() or each.record.added)
            jobs.append(Job(each, untrained, tuple(missing)))
    return jobs


def runnable(study: StudyFolder, wanted: list[Wanted], warn: Report) -> list[Wanted]:
    """Without the models that have work to do, and whose factory was not typed."""
    own = unfinished(study, (each for each in wanted if each.record.spec.build.factory))
    reasons = {job.id: lacking_factory(job.record.spec.build) for job in own}
    left_out = [f"{name} is left out. {reason}" for name, reason in reasons.items() if reason]
    if left_out and len(left_out) == len(wanted):
        raise CasError(next(filter(None, reasons.values())))
    for message in left_out:
        warn(message)
    return [each for each in wanted if not reasons.get(each.id)]


def register(folder: LearnerFolder, record: LearnerRecord, warn: Report) -> None:
    """Record a model in its study, and forget its last failure."""
    earlier = None
    try:
        earlier = folder.record()
        record = _keeping(earlier, record)
    except DamagedFile as damage:
        warn(f"{damage.path} is damaged, and is written again.")
    except FileNotFoundError:
        pass
    if record != earlier:
        write_record(folder.record_path, record)
    folder.failure_path.unlink(missing_ok=True)


def catalogs_for(study: StudyFolder, jobs: list[Job]) -> list[Catalog]:
    """Those that the jobs train on or measure."""
    own = {job.record.catalog for job in jobs}
    measured = {what.fingerprint for job in jobs for what in job.missing}
    return [
        study.catalog(record)
        for record in study.catalog_records()
        if record.key in own
        or (record.role == "assessed" and measured.intersection(record.fingerprints.values()))
    ]


def reads_images(job: Job, catalog: Catalog) -> bool:
    measured = {(what.images.domain, what.fingerprint) for what in job.missing}
    if measured & catalog.fingerprints.items():
        return True
    return job.record.catalog == catalog.key and (
        job.untrained or any(map(_reads_sources, job.missing))
    )


def check_images(workspace: Workspace, study: str, catalog: Catalog, report: Report) -> Path:
    """Refuse images that changed since they were catalogued, and give one of their files.

    Otherwise results from new images would be stored under the old ones' fingerprint.
    """
    root = workspace.image_root(study, catalog.key)
    if root is None:
        raise CasError(f"Say where the images of {study!r} are, with `cas locate`.")
    paths = catalog.images["path"]
    verdicts = judge(root, paths, workspace.derived, checking(report))
    ids = catalog.images["id"].tolist()
    pairs = zip(paths, ids, strict=True)
    changed = [path for path, i in pairs if not stands_for(verdicts[path], i, catalog.window)]
    if changed:
        raise CasError(
            f"{len(changed):,} of the study's images changed or left {root}, such as "
            f"{changed[0]!r}. Restore them, or use `cas run` for results on the new data."
        )
    return root / file_and_row(paths.iloc[0])[0]


def _reads_sources(what: Measurement) -> bool:
    """Whether it needs the source images too, whichever domain it measures."""
    means = what.extraction is not None and what.extraction.effect.endswith("_mean")
    return means or what.kind == "projnorm"


def _keeping(earlier: LearnerRecord, record: LearnerRecord) -> LearnerRecord:
    """The record, with the extractions that were asked for earlier."""
    kept = [e for e in earlier.extractions if e not in record.extractions]
    return record.model_copy(update={"extractions": (*kept, *record.extractions)})
