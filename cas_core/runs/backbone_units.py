"""Plans the circuits of a backbone's own units.

They follow a run's other work, since only that shows which model is the one to take.

Plans the redoing of a study's damaged and missing results, and of nothing else.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import get_args

from cas_core.errors import CasError, Undefined
from cas_core.ranking.choice import choice_for, choice_in
from cas_core.runs.plans import Report, Wanted, want
from cas_core.runs.tasks import Job, check_images
from cas_core.settings.measurements import Measurement
from cas_core.settings.names import ShiftKind, Units
from cas_core.settings.requests import (
    AssessRequest,
    ExtendRequest,
    MeasuringRequest,
    MendRequest,
    Request,
)
from cas_core.study.damage import (
    by_hand,
    damage_in,
    damage_notice,
    expected,
    missing_measurements,
    run_that_made,
)
from cas_core.study.learner import Learner
from cas_core.study.progress import RunRecord
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.records import CatalogRecord
from cas_core.study.workspace import Workspace

Replan = Callable[[Workspace, RunRecord, Report], list[Wanted]]


def of_backbone(measurements: Iterable[Measurement]) -> tuple[Measurement, ...]:
    """The backbone's counterpart of each effect table, but for those under a shift."""
    return tuple(
        what.replace(extraction=what.extraction.replace(units="backbone"))
        for what in measurements
        if what.kind == "effects" and what.extraction and not what.images.shift
    )


def backbone_jobs(
    study: StudyReader, wanted: Iterable[Wanted], requests: Sequence[Request], report: Report
) -> list[Job]:
    """For the models to take and those that have such circuits already; on request, for all."""
    if (units := _asked(requests)) == "adapter":
        return []
    able = {each.id: each for each in wanted if _has_both_kinds(each)}
    assessed = {each.domain for each in requests if isinstance(each, AssessRequest)}
    chosen = able if units or not able else _to_take(study, assessed)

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


def foreseen(jobs: Iterable[Job], requests: Sequence[Request]) -> list[Job]:
    """Stand-ins for the `backbone_jobs` that will follow, for the run's estimate."""
    if (units := _asked(requests)) == "adapter":
        return []
    found = {}
    for job in jobs:
        plain = (x for x in job.missing if x.extraction and x.extraction.units == "adapter")
        if _has_both_kinds(job.wanted) and (tables := of_backbone(plain)):
            found[job.id if units else job.record.fold] = Job(job.wanted, False, tables)
    return list(found.values())


def _asked(requests: Sequence[Request]) -> Units | None:
    if isinstance(requests[0], MendRequest):
        return "adapter"
    return next((x.units for x in requests if isinstance(x, MeasuringRequest) and x.units), None)


def _has_both_kinds(wanted: Wanted) -> bool:
    return bool(wanted.record.spec.ratio and wanted.record.extractions)


def _to_take(study: StudyReader, assessed: Iterable[str]) -> set[str]:
    """Of each fold, and for each held-out domain and these assessed ones."""
    chosen = set()
    for fold in study.folds:
        with suppress(Undefined):
            chosen.add(choice_in(fold).learner.id)
    for domain in {*assessed, *(fold.target for fold in study.folds if fold.target)}:
        with suppress(Undefined):
            chosen.add(choice_for(study, domain).learner.id)
    return chosen


def _missing(
    study: StudyReader, learner: Learner, is_at_hand: Callable[[CatalogRecord], bool]
) -> tuple[Measurement, ...]:
    """On the domains whose images are at hand. A circuit is no use without the sources'."""
    tables = of_backbone(learner.files)
    by_size = sorted(tables, key=lambda x: x.extraction.k_max if x.extraction else 0)
    largest = {(x.images, x.extraction and x.extraction.effect): x for x in by_size}
    missing = missing_measurements(learner.folder, largest.values())
    if not missing or not is_at_hand(study.catalog_of(learner)):
        return ()
    missing.sort(key=lambda what: learner.sources_first.index(what.images.domain))
    return tuple(x for x in missing if is_at_hand(study.catalog_of(learner, x.images.domain)))


def plan_mending(
    workspace: Workspace, request: MendRequest, report: Report, replan: Replan
) -> list[Wanted]:
    """The run then drops what is damaged, as every run does, and finds it missing."""
    study = read_study(workspace, request.study)
    if not study.can_grow and (notice := damage_notice(study, local=True)):
        raise CasError(notice)
    harmed = {each.learner for each in damage_in(study) if each.learner}
    for learner in study.learners:
        report("Checking the results so far")
        harmed |= {learner.id} if learner.folder.damaged_files() else set()
    wanted = [
        _as_it_was(study, view)
        for view in study.views
        if view.id in harmed and not (view.record.added and view.record.added.live_sites)
    ]
    # Only the run that made a model still knows what its lost record said.
    lost = harmed - {learner.id for learner in study.learners}
    for name in sorted(lost):
        if all(each.id != name for each in wanted) and (run := run_that_made(study, name)):
            with suppress(CasError):  # its data may be gone, and the others can still be mended
                wanted += [each for each in replan(workspace, run, report) if each.id in lost]
    if harmed and not wanted:
        raise CasError(f"No run can redo {min(harmed)}. {by_hand(study, min(harmed), local=True)}")
    return wanted


def _as_it_was(study: StudyReader, learner: Learner) -> Wanted:
    """All that it should have or has a file for, in the order of a run."""
    domains = {x: study.catalog_of(learner, x).fingerprints[x] for x in learner.domains}
    everything = ExtendRequest(study=study.name, shift=get_args(ShiftKind), projnorm=True)
    possible = want(learner.id, learner.record, domains, everything)
    due = [what for what in expected(study, learner) if what.kind != "activations"]  # with effects
    path_of = learner.folder.measurement_path
    both = (*possible.measurements, *of_backbone(possible.measurements))
    had = [what for what in both if what in due or path_of(what).exists()]
    return replace(possible, measurements=tuple(dict.fromkeys(had + due)))
