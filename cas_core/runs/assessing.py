"""Plans the measurements of a domain that arrives after training."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from cas_core.data.files import holds_files
from cas_core.data.scan import Scanned, scan_new_domain
from cas_core.errors import CasError
from cas_core.runs.plans import Report, Wanted, checking, reading_options, want
from cas_core.settings.requests import AssessRequest
from cas_core.study.damage import damage_notice
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace


def plan_assessment(workspace: Workspace, request: AssessRequest, report: Report) -> list[Wanted]:
    study = read_study(workspace, request.study)
    learners = [learner for learner in study.learners if _can_run(study, learner)]
    if not learners:
        nothing = f"The study {study.name!r} holds no weights to run on new images."
        raise CasError(damage_notice(study, local=True) or nothing)
    check_assessment(study, request)
    if request.learner and (named := study.learner(request.learner)) not in learners:
        raise CasError(
            f"The study holds no weights for {named.id}, so it cannot run on new images."
        )
    classes = sorted({each for learner in learners for each in learner.classes})
    folder = Path(request.folder).expanduser()
    how = workspace.derived, checking(report), reading_options(workspace, request)
    scanned = scan_new_domain(folder, request.domain, classes, *how)
    _refuse_to_replace(study, request.domain, scanned)
    study.folder.write_catalog(scanned.catalog, "assessed")
    workspace.set_image_root(study.name, scanned.catalog.key, scanned.root)
    return [_wanted(study, learner, scanned, request) for learner in learners]


def check_assessment(study: StudyReader, request: AssessRequest) -> None:
    """Refuse what can be told without reading an image."""
    place = os.path.expanduser(request.folder)  # noqa: PTH111 (these never raise)
    if not os.path.exists(place):  # noqa: PTH110
        raise CasError(f"There is no folder {request.folder!r}.")
    if Path(place).is_dir() and not holds_files(Path(place)):
        raise CasError(f"The folder {request.folder!r} is empty: it holds no images.")
    if any(request.domain in study.catalog_of(learner).domains for learner in study.learners):
        raise CasError(
            f"The study already has a domain {request.domain!r}. Give another name (--name)."
        )


def _wanted(
    study: StudyReader, learner: Learner, scanned: Scanned, request: AssessRequest
) -> Wanted:
    """An estimate needs the sources' features too, which an older study lacks."""
    wanted = want(learner.id, learner.record, scanned.catalog.fingerprints, request)
    catalog = study.catalog_of(learner)
    try:
        study.image_root(catalog)
    except CasError:
        return wanted
    sources = {name: catalog.fingerprints[name] for name in learner.fold.sources}
    on_sources = want(learner.id, learner.record, sources, request).measurements
    features = (each for each in on_sources if each.kind == "features")
    return replace(wanted, measurements=(*features, *wanted.measurements))


def _refuse_to_replace(study: StudyReader, name: str, scanned: Scanned) -> None:
    """Only the same folder, or the same images elsewhere, may update an assessed domain."""
    earlier = study.assessed.get(name)
    if earlier is None or earlier.fingerprints == scanned.catalog.fingerprints:
        return
    root = study.workspace.image_root(study.name, earlier.key)
    if root != scanned.root:
        delete = shlex.join(["cas", "delete", study.name, "--domain", name])
        raise CasError(
            f"The study already has a domain {name!r}, from {root or 'another folder'}. "
            f"Give another name (--name), or first remove that one with `{delete}`."
        )


def _can_run(study: StudyReader, learner: Learner) -> bool:
    key = learner.record.backbone_key
    return learner.folder.has_weights() and (not key or study.folder.weights_path(key).exists())
