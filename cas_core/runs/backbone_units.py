"""Plans the measuring of circuits in a backbone's own units.

These jobs follow a run's other work, since only that shows which model is the one to take.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from cas_core.errors import CasError, Undefined
from cas_core.ranking.choice import choose_model
from cas_core.runs.jobs import Job, check_images
from cas_core.runs.plans import Report, Wanted
from cas_core.settings.measurements import Measurement
from cas_core.settings.names import Units
from cas_core.settings.requests import (
    AssessRequest,
    CircuitsRequest,
    DownloadPacsRequest,
    MeasuringRequest,
    MendRequest,
    Request,
)
from cas_core.study.damage import missing_measurements
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader
from cas_core.study.records import CatalogRecord


def of_backbone(measurements: Iterable[Measurement]) -> tuple[Measurement, ...]:
    """Return the backbone's counterpart of each effect table, except those under a shift."""
    return tuple(
        what.replace(extraction=what.extraction.replace(units="backbone"))
        for what in measurements
        if what.kind == "effects" and what.extraction and not what.images.shift
    )


def backbone_jobs(
    study: StudyReader, wanted: Iterable[Wanted], requests: Sequence[Request], report: Report
) -> list[Job]:
    """Return the jobs that measure the backbone's circuits where they are missing.

    That is done for the models to take and those that have some already, or on request for all.
    """
    units = _units_asked_for(requests)
    if units == "adapter":
        return []
    able = {each.id: each for each in wanted if _has_both_kinds(each)}
    if not able:
        return []
    chosen = set(able) if units else _to_take(study)

    @cache
    def is_at_hand(catalog: str) -> bool:
        record = next(each for each in study.catalogs if each.key == catalog)
        try:
            check_images(study.workspace, study.name, study.catalog(record), report)
        except CasError:
            return False
        return True

    jobs = []
    for view in study.views:
        each = able.get(view.id)
        if not each or view.failure or view.method != each.record.extractions[-1].method:
            continue
        due = view.id in chosen or view.effects_in("backbone")
        if due and (tables := _missing(study, view, lambda record: is_at_hand(record.key))):
            jobs.append(Job(replace(each, measurements=tables), False, tables))
    return jobs


def _units_asked_for(requests: Sequence[Request]) -> Units | None:
    if isinstance(requests[0], AssessRequest | CircuitsRequest | DownloadPacsRequest | MendRequest):
        return "adapter"
    return next((x.units for x in requests if isinstance(x, MeasuringRequest) and x.units), None)


def _has_both_kinds(wanted: Wanted) -> bool:
    return bool(wanted.record.spec.ratio and wanted.record.extractions)


def _to_take(study: StudyReader) -> set[str]:
    """Return the models to take: of each fold, and for each held-out domain."""
    chosen = set()
    for fold in study.folds:
        with suppress(Undefined):
            chosen.add(choose_model(study, None, fold.name).learner.id)
    for domain in {fold.target for fold in study.folds if fold.target}:
        with suppress(Undefined):
            chosen.add(choose_model(study, domain).learner.original_id)
    return chosen


def _missing(
    study: StudyReader, learner: Learner, is_at_hand: Callable[[CatalogRecord], bool]
) -> tuple[Measurement, ...]:
    """Return its missing tables, where the images of that domain and the sources are at hand."""
    tables = of_backbone(learner.files)
    by_size = sorted(tables, key=lambda x: x.extraction.k_max if x.extraction else 0)
    largest = {(x.images, x.extraction and x.extraction.effect): x for x in by_size}
    missing = missing_measurements(learner.folder, largest.values())
    if not missing or not is_at_hand(study.catalog_of(learner)):
        return ()
    missing.sort(key=lambda what: learner.sources_first.index(what.images.domain))
    return tuple(x for x in missing if is_at_hand(study.catalog_of(learner, x.images.domain)))
