"""Plans the measurements of a domain that arrives after training."""

from pathlib import Path

from cas_core.data.scan import scan_new_domain
from cas_core.errors import CasError
from cas_core.jobs.planning.runs import Report, checking
from cas_core.jobs.planning.wanted import Wanted, want
from cas_core.spec.pool import pretraining_key
from cas_core.spec.requests.assessing import AssessRequest
from cas_core.store.workspace import Workspace
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study


def plan_assessment(workspace: Workspace, request: AssessRequest, report: Report) -> list[Wanted]:
    study = read_study(workspace, request.study)
    learners = [learner for learner in study.learners if _can_run(study, learner)]
    if not learners:
        raise CasError(f"The study {study.name!r} holds no weights to run on new images.")
    name = request.domain
    if any(name in study.catalog_of(learner).domains for learner in learners):
        raise CasError(f"The study already has a domain {name!r}. Give another with --name.")
    classes = sorted({each for learner in learners for each in learner.classes})
    folder = Path(request.folder).expanduser()
    scanned = scan_new_domain(folder, name, classes, workspace.derived, checking(report))
    study.folder.write_catalog(scanned.catalog, "assessed")
    workspace.set_image_root(study.name, scanned.catalog.key, scanned.root)
    return [
        want(learner.id, learner.record, scanned.catalog.fingerprints, request)
        for learner in learners
    ]


def _can_run(study: StudyReader, learner: Learner) -> bool:
    key = learner.spec.weights or pretraining_key(learner.spec, learner.fold)
    return learner.folder.has_weights() and (not key or study.folder.weights_path(key).exists())
