"""PACS with its pictures: the shipped adapters, to be measured on a download of the images."""

from cas_core.data.folds import make_fold
from cas_core.errors import CasError
from cas_core.jobs.planning.example import CREDIT
from cas_core.jobs.planning.runs import Report, read_data
from cas_core.jobs.planning.tasks import register
from cas_core.jobs.planning.wanted import Wanted, want
from cas_core.jobs.shipped.examples import unpack
from cas_core.spec.pool import learner_id
from cas_core.spec.presets import extraction_for
from cas_core.spec.requests.shipped import PACS_ADAPTERS, DownloadPacsRequest
from cas_core.spec.requests.training import RunRequest
from cas_core.store.files import read_arrays
from cas_core.store.learner_folder import LearnerFolder
from cas_core.store.records import TrainingRecord
from cas_core.store.scratch import scratch_folder
from cas_core.store.workspace import Workspace

_PER_CLASS = 40
_EXTRACTION = extraction_for("quick", channels=False)
_DESCRIPTION = (
    f"{CREDIT} This study takes {_PER_CLASS} of its images a class and domain. Its models came "
    "already trained on the source domains, from another copy of PACS."
)


def plan_download(
    workspace: Workspace, request: DownloadPacsRequest, report: Report
) -> list[Wanted]:
    run = RunRequest(data=request.data, study=request.study, max_per_class=_PER_CLASS)
    report("Downloading PACS")
    scanned = read_data(workspace, run.data, run, report)
    study, catalog, wanted = workspace.study(request.study), scanned.catalog, []
    with scratch_folder(workspace, "import") as scratch:
        for shipped in unpack(PACS_ADAPTERS, scratch).learners():
            record = shipped.record()
            domains, classes = {*record.fold.sources, record.target}, record.fold.classes
            if set(catalog.domains) != domains or catalog.classes != classes:
                raise CasError(
                    f"{request.data} is not PACS, whose domains are "
                    f"{', '.join(sorted(map(str, domains)))} and whose classes are "
                    f"{', '.join(classes)}."
                )
            fold = make_fold(catalog, record.fold.sources)
            here = {"fold": fold, "catalog": catalog.key, "extractions": (_EXTRACTION,)}
            record = record.model_copy(update=here)
            folder = study.learner(learner_id(record.spec, fold, record.target))
            study.create(_DESCRIPTION)
            study.write_catalog(catalog)
            register(folder, record, report)
            if not folder.has_weights():
                _adopt(shipped, folder)
            wanted.append(want(folder.id, record, catalog.fingerprints, run))
    workspace.set_image_root(study.name, catalog.key, scanned.root)
    return wanted


def _adopt(shipped: LearnerFolder, folder: LearnerFolder) -> None:
    weights = {name: x.astype("float32") for name, x in read_arrays(shipped.weights_path).items()}
    diagnostics = read_arrays(shipped.diagnostics_path) if shipped.diagnostics_path.exists() else {}
    training = shipped.training() or TrainingRecord()
    folder.write_trained(weights, diagnostics, training.model_copy(update={"on_other_copy": True}))
