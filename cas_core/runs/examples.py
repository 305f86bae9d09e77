"""The studies that come with the product: installing the shipped ones, and planning their runs.

- `cas example` unpacks a study from `shipped/`.
- `cas demo` draws the digits and trains on them, with no download.
- `cas rebuild-example` trains the models of the PACS example on a copy of PACS.
- `cas download-pacs` fetches PACS, and measures three shipped models on it without training.
"""

import shutil
import tarfile
from pathlib import Path

from cas_core.data.digits import DESCRIPTION, write_digits
from cas_core.data.splits import make_fold
from cas_core.errors import CasError
from cas_core.runs.jobs import register
from cas_core.runs.matching import StoredModels
from cas_core.runs.plans import Report, Wanted, plan_run, read_data, want
from cas_core.settings.presets import extraction_for
from cas_core.settings.requests import (
    PACS_ADAPTERS,
    DemoRequest,
    DownloadPacsRequest,
    RebuildExampleRequest,
    RunRequest,
)
from cas_core.study.files import read_arrays, writing_to
from cas_core.study.folders import LearnerFolder, StudyFolder
from cas_core.study.progress import holding
from cas_core.study.records import TrainingRecord
from cas_core.study.workspace import Workspace, scratch_folder

STUDY, IMAGES = "study", "images"  # the folders in a pack

BACKBONES = ("resnet18", "resnet50", "dinov2_small")  # of the PACS example
PER_CLASS = 150  # its images of a class in a domain
_DOWNLOAD_PER_CLASS = 40  # fewer, so that a laptop measures them in minutes
CREDIT = (
    "PACS was collected and labelled by Li, Yang, Song and Hospedales (“Deeper, Broader and Artier "
    "Domain Generalization”, ICCV 2017)."
)
PACS_DESCRIPTION = (
    f"{CREDIT} This study takes up to {PER_CLASS} of its images a class and "
    "domain. Each model is a frozen ResNet-18, ResNet-50 or DINOv2-S with adapters, trained by "
    "the quick preset (128 px, 80 steps, no augmentation) in bfloat16, with one seed. Its circuits "
    "are first-order effects on 16 images a class."
)
_DOWNLOAD_DESCRIPTION = (
    f"{CREDIT} This study takes {_DOWNLOAD_PER_CLASS} of its images a class and domain. Its models "
    "came already trained on the source domains, from another copy of PACS."
)


def pack_path(name: str) -> Path:
    """Return the file of a shipped pack."""
    return Path(__file__).with_name("shipped") / f"{name}.tar.xz"


def unpack(name: str, folder: Path) -> StudyFolder:
    """Unpack a shipped pack, and return its study.

    The files get today's date, so that nothing cached of an earlier pack is taken for them.
    """
    with writing_to(folder), tarfile.open(pack_path(name)) as pack:
        for member in pack:
            if content := pack.extractfile(member):
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(content.read())
    return StudyFolder(folder / STUDY)


def install_example(workspace: Workspace, name: str) -> str:
    """Add a shipped study to a workspace, whole or not at all, and return its name."""
    with holding(workspace, name), scratch_folder(workspace, "import") as scratch:
        if workspace.study(name).path.exists():
            raise CasError(f"There is already a study {name!r}.")
        study = unpack(name, scratch)
        if (scratch / IMAGES).exists():
            root = workspace.path / "data" / name
            shutil.copytree(scratch / IMAGES, root, dirs_exist_ok=True)
            for catalog in study.catalog_records():
                workspace.set_image_root(name, catalog.key, root)
        study.path.rename(workspace.study(name).path)
    return name


def plan_demo(workspace: Workspace, request: DemoRequest, report: Report) -> list[Wanted]:
    """Plan `cas demo`, and draw its images."""
    report("Drawing the digits")
    folder = workspace.path / "data" / ("digits-small" if request.small else "digits")
    size = {"per_class": 24, "classes": 4} if request.small else {}
    write_digits(folder, **size)
    workspace.study(request.study).create(DESCRIPTION)
    return [
        each for run in _demo_runs(folder, request) for each in plan_run(workspace, run, report)
    ]


def _demo_runs(folder: Path, request: DemoRequest) -> list[RunRequest]:
    """The first fold also gets the models that make the r slider move."""
    run = RunRequest(data=str(folder), study=request.study, backbone=("convnet",))
    if request.small:
        run = run.replace(target="street", recipe={"pretrain_steps": 80, "steps": 30})
        return [run.replace(objective=("erm", "coral", "cirl")), run.replace(ratio=16)]
    objectives = ("erm", "irm", "coral", "dann", "cirl")
    return [run.replace(target=("none", "all"), objective=objectives), run.replace(ratio=(1, 16))]


def plan_example(
    workspace: Workspace, request: RebuildExampleRequest, report: Report
) -> list[Wanted]:
    """Plan `cas rebuild-example`."""
    pool = example_pool(request.data, request.study)
    runs = [*fold_runs(pool.replace(target=("none", "all"))), ratio_run(pool)]
    return [each for run in runs for each in plan_run(workspace, run, report)]


def example_pool(data: str, study: str) -> RunRequest:
    """Return the request for the PACS example's pool, without its folds."""
    return RunRequest(
        data=data,
        study=study,
        backbone=BACKBONES,
        objective=("erm", "irm", "coral", "dann"),
        max_per_class=PER_CLASS,
        recipe={"cpu_precision": "bfloat16"},
        extraction={"precision": "bfloat16"},
    )


def fold_runs(pool: RunRequest) -> list[RunRequest]:
    """Return a pool with CIRL added. That is slow, so only the smallest backbone has it."""
    return [pool, pool.replace(backbone=BACKBONES[0], objective="cirl")]


def ratio_run(pool: RunRequest) -> RunRequest:
    """Return the request for the model to take at other ratios, so that the r slider moves."""
    return pool.replace(target="none", backbone=BACKBONES[-1], objective="dann", ratio=(1, 16))


def plan_download(
    workspace: Workspace, request: DownloadPacsRequest, report: Report
) -> list[Wanted]:
    """Plan `cas download-pacs`, and put the shipped models into the study as trained."""
    run = RunRequest(data=request.data, study=request.study, max_per_class=_DOWNLOAD_PER_CLASS)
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
            extraction = extraction_for(run.preset, channels=False)
            here = {"fold": fold, "catalog": catalog.key, "extractions": (extraction,)}
            name, record = StoredModels(study).match(record.model_copy(update=here))
            folder = study.learner(name)
            study.create(_DOWNLOAD_DESCRIPTION)
            study.write_catalog(catalog)
            register(folder, record, report)
            if not folder.has_weights():
                _adopt(shipped, folder)
            wanted.append(want(folder.id, record, catalog.fingerprints, run))
    workspace.set_image_root(study.name, catalog.key, scanned.root)
    return wanted


def _adopt(shipped: LearnerFolder, folder: LearnerFolder) -> None:
    """Copy a shipped model's weights, which are in half precision, into the study."""
    weights = {name: x.astype("float32") for name, x in read_arrays(shipped.weights_path).items()}
    diagnostics = read_arrays(shipped.diagnostics_path) if shipped.diagnostics_path.exists() else {}
    training = shipped.training() or TrainingRecord()
    folder.write_trained(weights, diagnostics, training.model_copy(update={"on_other_copy": True}))
