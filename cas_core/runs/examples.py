"""The studies that come with the product: installing the shipped ones, and planning their runs.

- `cas example` unpacks a study from `shipped/`.
- `cas demo` draws the digits and trains on them, with no download.
- `cas rebuild-example` trains the models of the PACS example on a copy of PACS.
- `cas download-pacs` fetches PACS, and joins its images to a study that was measured on them.
"""

import shutil
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cas_core.data.catalog import Catalog
from cas_core.data.decoding import image_id
from cas_core.data.digits import DESCRIPTION, write_digits
from cas_core.data.files import locate
from cas_core.data.images import ImageReader
from cas_core.data.layouts import list_images
from cas_core.data.saved_models import from_hub
from cas_core.data.splits import make_fold
from cas_core.errors import CasError
from cas_core.runs.jobs import register
from cas_core.runs.matching import StoredModels
from cas_core.runs.plans import Report, Wanted, plan_run, read_data, want
from cas_core.settings.measurements import DataOptions
from cas_core.settings.requests import (
    PACS_DOWNLOAD,
    DemoRequest,
    DownloadPacsRequest,
    RebuildExampleRequest,
    RunRequest,
)
from cas_core.study.files import files_in, read_arrays, write_bytes, writing_to
from cas_core.study.folders import LearnerFolder, StudyFolder
from cas_core.study.progress import holding
from cas_core.study.records import LearnerRecord, TrainingRecord
from cas_core.study.workspace import Workspace, scratch_folder

STUDY, IMAGES = "study", "images"  # the folders in a pack

BACKBONES = ("resnet18", "resnet50", "dinov2_small")  # of the PACS example
PER_CLASS = 150  # its images of a class in a domain
_OTHER_COPY_PER_CLASS = 40  # fewer, since they are measured on the user's machine
_DOWNLOAD_BACKBONE = "timm/resnet18.a1_in1k"  # fetched ahead, so that the tour works offline
CREDIT = (
    "PACS was collected and labelled by Li, Yang, Song and Hospedales (“Deeper, Broader and Artier "
    "Domain Generalization”, ICCV 2017)."
)
_OTHER_COPY_DESCRIPTION = (
    f"{CREDIT} This study takes {_OTHER_COPY_PER_CLASS} of its images a class and domain. Its "
    "models came already trained on the source domains, from another copy of PACS."
)


def pack_path(name: str) -> Path:
    """Return the file of a shipped pack."""
    return Path(__file__).with_name("shipped") / f"{name}.tar.xz"


def unpack(name: str, folder: Path) -> StudyFolder:
    """Unpack a shipped pack, and return its study.

    The files get today's date, so that nothing cached of an earlier pack is taken for them.
    """
    with tarfile.open(pack_path(name)) as pack:
        members = ((member.name, pack.extractfile(member)) for member in pack)
        _write_files(folder, ((path, file.read()) for path, file in members if file))
    return StudyFolder(folder / STUDY)


def _write_files(folder: Path, files: Iterable[tuple[str, bytes]]) -> None:
    with writing_to(folder):
        for path, content in files:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)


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
    """Plan `cas download-pacs`, and put the shipped models into the study as trained.

    If this copy of PACS has the very files that the shipped study was measured on, all of its
    results hold, and the story can be shown at once. On any other copy they are measured anew.
    """
    report("Downloading PACS, about 190 MB")
    location, study = locate(request.data), workspace.study(request.study)
    report("Downloading ResNet-18, about 50 MB")
    with suppress(CasError):  # whatever runs a model tries again, and says why it cannot
        from_hub(_DOWNLOAD_BACKBONE)
    run = RunRequest(data=request.data, study=request.study, max_per_class=_OTHER_COPY_PER_CLASS)
    with scratch_folder(workspace, "import") as scratch:
        shipped = unpack(PACS_DOWNLOAD, scratch)
        catalog = shipped.catalog(shipped.catalog_records()[-1])
        report("Unpacking its images")
        if originals := _files_of(catalog, location):
            models = {each.id: each.record() for each in shipped.learners()}
            root = workspace.path / "data" / study.name
            _write_files(root, originals.items())
            workspace.set_image_root(study.name, catalog.key, root)
            _add_missing_files(shipped, study)
        else:
            scanned = read_data(workspace, run.data, run, report)
            _require_pacs(scanned.catalog, catalog, request.data)
            catalog = scanned.catalog
            study.create(_OTHER_COPY_DESCRIPTION)
            study.write_catalog(catalog)
            workspace.set_image_root(study.name, catalog.key, scanned.root)
            models = dict(_adopt(each, study, catalog, report) for each in shipped.learners())
    return [want(name, record, catalog.fingerprints, run) for name, record in models.items()]


def _files_of(catalog: Catalog, location: Path) -> dict[str, bytes] | None:
    """Return the content for each of a catalog's paths, or None if a data set lacks any of them.

    The data set is read once in its own order, and nothing is decoded. Pages then read plain
    files: a parquet file would cost them a whole group of rows for each picture.
    """
    listing = list_images(location, DataOptions())
    reader, wanted, found = ImageReader(listing.root), set(catalog.images["id"]), {}
    for path in sorted(listing.rows["path"]):
        with suppress(CasError):  # an unreadable file matters only if it is wanted
            content = reader.read(path)
            if (image := image_id(content)) in wanted:
                found[image] = content
    if len(found) < len(wanted):
        return None
    return {row.path: found[row.id] for row in catalog.images.itertuples()}


def _add_missing_files(shipped: StudyFolder, study: StudyFolder) -> None:
    """Move a shipped study into place. If it is there already, only what it has lost is moved."""
    with writing_to(study.path):
        if not study.path.exists():
            shipped.path.rename(study.path)  # at once, since a page is waiting for it
            return
        for file, _ in files_in(shipped.path):
            if not (place := study.path / file.relative_to(shipped.path)).exists():
                write_bytes(place, file.read_bytes())


def _require_pacs(found: Catalog, pacs: Catalog, data: str) -> None:
    if (found.domains, found.classes) != (pacs.domains, pacs.classes):
        raise CasError(
            f"{data} is not PACS, whose domains are {', '.join(pacs.domains)} and whose classes "
            f"are {', '.join(pacs.classes)}."
        )


def _adopt(
    shipped: LearnerFolder, study: StudyFolder, catalog: Catalog, report: Report
) -> tuple[str, LearnerRecord]:
    """Add a shipped model to a study of another copy of PACS, and return its id and record."""
    record = shipped.record()
    here = {"fold": make_fold(catalog, record.fold.sources), "catalog": catalog.key}
    name, record = StoredModels(study).match(record.model_copy(update=here))
    folder = study.learner(name)
    register(folder, record, report)
    if not folder.has_weights():
        has_diagnostics = shipped.diagnostics_path.exists()
        training = shipped.training() or TrainingRecord()
        folder.write_trained(
            read_arrays(shipped.weights_path),
            read_arrays(shipped.diagnostics_path) if has_diagnostics else {},
            training.model_copy(update={"on_other_copy": True}),
        )
    return name, record
