"""Finds the work that a plan still needs, and checks that the images for it are at hand.

A job is what one model lacks: its training, some measurements, or both.
"""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cas_core.data.catalog import Catalog
from cas_core.data.decoding import decode_all, stands_for
from cas_core.data.parquet import file_and_row
from cas_core.errors import CasError
from cas_core.runs.plans import Report, Wanted, checking
from cas_core.settings.base import key_of
from cas_core.settings.measurements import Measurement
from cas_core.settings.models import Recipe
from cas_core.settings.plugins import lacking_factory
from cas_core.settings.pools import pretraining_spec
from cas_core.study.damage import has_its_backbone, missing_measurements
from cas_core.study.files import DamagedFile, write_record
from cas_core.study.folders import LearnerFolder, StudyFolder
from cas_core.study.records import LearnerRecord
from cas_core.study.workspace import Workspace

# About how many forward passes an image costs in each kind of work. They only weigh the parts of
# the progress bar against each other: the time left comes from the run's own pace.
_TRAINING_PASSES = 3
_CIRCUIT_PASSES = {"effects": 10, "screen": 3, "sufficiency": 2}


@dataclass(frozen=True, eq=False)
class Job:
    """What one model still needs."""

    wanted: Wanted
    untrained: bool
    missing: tuple[Measurement, ...]
    follows: bool = False  # a second job of its run for this model
    optional: bool = False  # the model is sound without it, so its failure is not the model's

    @property
    def id(self) -> str:
        """The model's id."""
        return self.wanted.id

    @property
    def name(self) -> str:
        """The name that its progress goes by."""
        return f"{self.id}+more" if self.follows else self.id

    @property
    def record(self) -> LearnerRecord:
        """The model's record."""
        return self.wanted.record

    @cached_property
    def prefix(self) -> str:
        """A key that is the same for models that load one backbone and share its activations."""
        spec = self.record.spec
        shape = spec.recipe.sites, spec.recipe.preprocessing, spec.ratio is None
        return key_of(spec.backbone, self.record.backbone_key, shape)


def merged(wanted: Iterable[Wanted]) -> list[Wanted]:
    """Return each model once, with all that any of a run's requests wants of it."""
    by_id: dict[str, Wanted] = {}
    for each in wanted:
        earlier = by_id.get(each.id, each)
        measurements = tuple(dict.fromkeys(earlier.measurements + each.measurements))
        by_id[each.id] = Wanted(each.id, _keeping(earlier.record, each.record), measurements)
    return list(by_id.values())


def unfinished(study: StudyFolder, wanted: Iterable[Wanted]) -> list[Job]:
    """Return a job for each of these models that lacks something."""
    jobs = []
    for each in wanted:
        folder, repair = study.learner(each.id), each.record.repaired
        missing = tuple(missing_measurements(folder, each.measurements))
        if not folder.has_weights() and repair:  # training would put another model under its name
            words = ["cas", "repair", study.name, repair.domain, "--learner", repair.parent]
            raise CasError(
                f"{each.id} has lost its weights. Delete it, or make it with `{shlex.join(words)}`."
            )
        if not folder.has_weights():
            jobs.append(Job(each, untrained=not each.record.added, missing=missing))
        elif not repair and not has_its_backbone(study, folder, each.record):
            # All of it may have to be redone. Only the worker can tell.
            jobs.append(Job(each, untrained=True, missing=each.measurements))
        elif missing:
            jobs.append(Job(each, untrained=False, missing=missing))
    return jobs


def runnable(study: StudyFolder, wanted: list[Wanted], warn: Report) -> list[Wanted]:
    """Leave out the models that have work to do and whose factory was not typed."""
    reasons = {}
    for job in unfinished(study, (each for each in wanted if each.record.spec.build.factory)):
        if reason := lacking_factory(job.record.spec.build):
            reasons[job.id] = reason
    if reasons and len(reasons) == len(wanted):
        raise CasError(next(iter(reasons.values())))
    for name, reason in reasons.items():
        warn(f"{name} is left out. {reason}")
    return [each for each in wanted if each.id not in reasons]


def register(folder: LearnerFolder, record: LearnerRecord, warn: Report) -> None:
    """Record a model in its study, and forget its last failure."""
    earlier = None
    try:
        earlier = folder.record()
        record = _keeping(earlier, record)
    except DamagedFile:
        warn(f"A file is damaged, and is written again: the settings of {folder.id}.")
    except FileNotFoundError:
        pass
    if record != earlier:
        write_record(folder.record_path, record)
    folder.failure_path.unlink(missing_ok=True)


def _keeping(earlier: LearnerRecord, record: LearnerRecord) -> LearnerRecord:
    """Return the record with the extractions that were asked for earlier, too."""
    kept = [each for each in earlier.extractions if each not in record.extractions]
    return record.model_copy(update={"extractions": (*kept, *record.extractions)})


def catalogs_for(study: StudyFolder, jobs: Sequence[Job]) -> list[Catalog]:
    """Return the jobs' own catalogs, and those of the assessed domains that they measure."""
    own = {job.record.catalog for job in jobs}
    measured = {what.fingerprint for job in jobs for what in job.missing}
    return [
        study.catalog(record)
        for record in study.catalog_records()
        if record.key in own
        or (record.role == "assessed" and measured.intersection(record.fingerprints.values()))
    ]


def reads_images(job: Job, catalog: Catalog) -> bool:
    """Return whether a job needs any of a catalog's image files."""
    measured = {(what.images.domain, what.fingerprint) for what in job.missing}
    if measured & catalog.fingerprints.items():
        return True
    needs_sources = job.untrained or any(map(_reads_sources, job.missing))
    return needs_sources and job.record.catalog == catalog.key


def _reads_sources(what: Measurement) -> bool:
    """Return whether it needs the source images too, whichever domain it measures."""
    takes_means = what.extraction is not None and what.extraction.effect.endswith("_mean")
    return takes_means or what.kind == "projnorm"


def check_images(workspace: Workspace, study: str, catalog: Catalog, report: Report) -> Path:
    """Refuse images that changed since they were catalogued, and return one of their files.

    Otherwise results from new images would be stored under the old ones' fingerprint.
    """
    root = workspace.image_root(study, catalog.key)
    if root is None:
        raise CasError(f"Say where the images of {study!r} are, with `cas locate`.")
    paths = catalog.images["path"]
    verdicts = decode_all(root, paths, workspace.derived, checking(report))
    ids = catalog.images["id"].tolist()
    pairs = zip(paths, ids, strict=True)
    changed = [path for path, i in pairs if not stands_for(verdicts[path], i, catalog.window)]
    if changed:
        raise CasError(
            f"{len(changed):,} of the study's images changed or left {root}, such as "
            f"{changed[0]!r}. Restore them, or use `cas run` for results on the new data."
        )
    return root / file_and_row(paths.iloc[0])[0]


def count_work(study: StudyFolder, jobs: Sequence[Job]) -> dict[str, dict[str, float]]:
    """Return the work of each job's stages, by the job's name, in passes of one image.

    A stage is `backbone`, `training`, or a measurement's key.
    """
    sizes: Counter[tuple[str, str]] = Counter()  # by a domain's fingerprint and a split
    for catalog in catalogs_for(study, jobs):
        for domain, splits in catalog.images.groupby("domain")["split"]:
            fingerprint = catalog.fingerprints[str(domain)]
            for split, count in [*splits.value_counts().items(), ("all", len(splits))]:
                sizes[fingerprint, str(split)] = count

    work, pretrained = {}, set()
    for job in jobs:
        recipe, key, stages = job.record.spec.recipe, job.record.pretrained, {"backbone": 1.0}
        if key and key not in pretrained and not study.weights_path(key).exists():
            pretrained.add(key)
            whole = pretraining_spec(recipe, len(job.record.fold.sources))
            stages["backbone"] = _training_work(job, whole.recipe, sizes)
        if job.untrained:
            stages["training"] = _training_work(job, recipe, sizes)
        work[job.name] = stages | {x.key: _measuring_work(job, x, sizes) for x in job.missing}
    return work


def _training_work(job: Job, recipe: Recipe, sizes: Counter[tuple[str, str]]) -> float:
    sources = job.record.fold.fingerprints
    if recipe.steps:
        return _TRAINING_PASSES * recipe.steps * recipe.batch_size * len(sources)
    return _TRAINING_PASSES * recipe.epochs * sum(sizes[each, "train"] for each in sources)


def _measuring_work(job: Job, what: Measurement, sizes: Counter[tuple[str, str]]) -> float:
    if what.kind == "projnorm":
        return _training_work(job, job.record.spec.recipe, sizes)
    if what.extraction:
        sample = what.extraction.images_per_class * len(job.record.fold.classes)
        return _CIRCUIT_PASSES.get(what.kind, 1) * min(sample, sizes[what.fingerprint, "all"])
    if what.kind == "predictions" and what.replace(kind="features") in job.missing:
        return 0  # one pass gives both
    return sizes[what.fingerprint, what.images.split]
