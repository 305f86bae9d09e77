"""Plans the redoing of a study's damaged and missing results, and of nothing else."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from cas_core.errors import CasError
from cas_core.runs.backbone_units import of_backbone
from cas_core.runs.plans import Report, Wanted, want
from cas_core.settings.names import ShiftKind
from cas_core.settings.requests import ExtendRequest, MendRequest
from cas_core.study.damage import by_hand, damage_in, damage_notice, expected, run_that_made
from cas_core.study.learner import Learner
from cas_core.study.progress import RunRecord
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace

# Plans an earlier run's requests again.
Replan = Callable[[Workspace, RunRecord, Report], list[Wanted]]


def plan_mending(
    workspace: Workspace, request: MendRequest, report: Report, replan: Replan
) -> list[Wanted]:
    """Return the models that have damaged or missing results, each with all that it should have.

    The run then drops what is damaged, as every run does, and finds it missing.
    """
    study = read_study(workspace, request.study)
    if not study.can_grow and (notice := damage_notice(study, local=True)):
        raise CasError(notice)
    harmed = {each.learner for each in damage_in(study) if each.learner}
    for learner in study.learners:
        report("Checking the results so far")
        if learner.folder.damaged_files():
            harmed.add(learner.id)
    wanted = [
        _as_it_was(study, view)
        for view in study.views
        if view.id in harmed and not view.record.is_live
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
    """Return all that a model should have or has a file for, in the order of a run."""
    domains = {x: study.catalog_of(learner, x).fingerprints[x] for x in learner.domains}
    everything = ExtendRequest(study=study.name, shift=get_args(ShiftKind), projnorm=True)
    possible = want(learner.id, learner.record, domains, everything)
    due = [what for what in expected(study, learner) if what.kind != "activations"]  # with effects
    path_of = learner.folder.measurement_path
    both = (*possible.measurements, *of_backbone(possible.measurements))
    had = [what for what in both if what in due or path_of(what).exists()]
    return replace(possible, measurements=tuple(dict.fromkeys(had + due)))
