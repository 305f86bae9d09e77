"""Makes the packs of cas_core/runs/shipped.

    python -m experiments.shipped digits-example
    python -m experiments.shipped pacs-download PACS_FOLDER
    python -m experiments.shipped pacs-example STUDY   # abridges what `cas rebuild-example` trained

The first two are ordinary studies, which are built in the workspace by the product's own runs:

1. Take the models of today's pack, if there is one. Delete the pack to train them again.
2. Measure what is missing, have the references judge the held-out domain, and learn concepts.
3. Pack a copy, with its numbers rounded so that they compress.

A build that is stopped goes on where it was. Delete its study to measure everything again.
"""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cas_core.attention.cirl import twins_of
from cas_core.circuits.concepts import learn_concepts
from cas_core.data.digits import DESCRIPTION, write_digits
from cas_core.data.scan import scan
from cas_core.ranking.choice import model_to_take
from cas_core.runs.examples import CREDIT, IMAGES, PER_CLASS, STUDY, pack_path, unpack
from cas_core.runs.runner import run_with_bar
from cas_core.settings.measurements import DataOptions
from cas_core.settings.requests import (
    DIGITS_EXAMPLE,
    PACS_DOWNLOAD,
    PACS_EXAMPLE,
    ExtendRequest,
    Request,
    RunRequest,
)
from cas_core.study.archive import study_files
from cas_core.study.files import read_arrays, read_header, write_arrays
from cas_core.study.folders import LearnerFolder, StudyFolder
from cas_core.study.progress import progress_bar
from cas_core.study.reader import read_study
from cas_core.study.records import TrainingRecord
from cas_core.study.workspace import Workspace
from experiments.abridging import abridge, featured_in, rounded
from experiments.packing import pack

DIGITS, IMAGES_A_DIGIT, SKETCHES_A_CLASS = 6, 50, 50
# The bits of mantissa that these arrays keep. Sampling noise is far larger than the rounding.
_BITS = {"edges": 2, "nodes": 7, "units": 2, "features": 4, "values": 6, "embeddings": 4}
_BITS |= {"strengths": 7, "basis": 7, "directions": 7}
_RESULTS = ("measurements", "concepts", "references")  # the folders that hold them
_ROUNDED = "Its weights are in half precision, and its measurements are rounded."
_DIGITS = (
    f"{DESCRIPTION} This is a cut of the demo, with {DIGITS} digits and one held-out domain. "
    f"{_ROUNDED} The Runs page builds the whole demo."
)
_PACS = (
    f"{CREDIT} This study takes up to {PER_CLASS} images a class from each source, and "
    f"{SKETCHES_A_CLASS} sketches. Each model is a frozen ResNet-18 with adapters, trained by the "
    f"quick preset. {_ROUNDED}"
)


def digits(workspace: Workspace) -> None:
    """Make the example that works offline, with its images."""
    images = workspace.path / "data" / DIGITS_EXAMPLE
    write_digits(images, IMAGES_A_DIGIT, DIGITS)
    run = RunRequest(data=str(images), study=DIGITS_EXAMPLE, backbone="convnet", target="street")
    runs = [run.replace(objective=("erm", "coral", "cirl")), run.replace(ratio=16)]
    _pack_rounded(_build(workspace, runs, _DIGITS), images)


def pacs_download(workspace: Workspace, pacs: str) -> None:
    """Make the study that `cas download-pacs` joins to its images: CIRL and its ERM twin."""
    scanned = scan(Path(pacs), DataOptions(max_per_class=PER_CLASS), workspace.derived)
    rows, images = scanned.catalog.images, workspace.path / "data" / PACS_DOWNLOAD
    place = rows.groupby(["domain", "label"]).cumcount()  # ids are hashes, so the first are fair
    for row in rows[(rows["domain"] != "sketch") | (place < SKETCHES_A_CLASS)].itertuples():
        folder = images / row.domain / row.split / row.label
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy2(scanned.root / row.path, folder)
    run = RunRequest(data=str(images), study=PACS_DOWNLOAD, backbone="resnet18", target="sketch")
    _pack_rounded(_build(workspace, [run.replace(objective=("erm", "cirl"))], _PACS))


def pacs_example(workspace: Workspace, name: str) -> None:
    """Make the example that has many models and only their numbers."""
    whole = read_study(workspace, name)
    with TemporaryDirectory() as scratch:
        abridge(whole, StudyFolder(Path(scratch, STUDY)), featured_in(whole))
        _pack(PACS_EXAMPLE, Path(scratch))


def _build(workspace: Workspace, runs: list[RunRequest], description: str) -> StudyFolder:
    """Measure all that the tour reads, and return the study."""
    name, (domain,) = runs[0].study, runs[0].target
    study = workspace.study(name)
    if not study.exists():
        study.create(description)
        _take_shipped_models(study)
    _carry_out(workspace, [run.replace(no_circuits=True) for run in runs])
    for folder in study.learners():
        _halve_weights(folder)
    # The backbone's own circuits would double the pack, and the tour does not read them.
    measuring = {"units": "adapter", "extraction": {"edge_dtype": "float16"}}
    _carry_out(workspace, [run.replace(**measuring) for run in runs])
    _carry_out(workspace, [ExtendRequest(study=name, judge=domain, units="adapter")])
    reader = read_study(workspace, name)
    taken = model_to_take(reader)
    for learner in reader.learners:
        if learner.id in (taken.id, *twins_of(reader.fold(domain), taken).ids):
            with progress_bar() as progress:
                if unnamed := learn_concepts(reader, learner, domain, progress):
                    raise SystemExit(unnamed)
    return study


def _take_shipped_models(study: StudyFolder) -> None:
    if pack_path(study.name).exists():
        with TemporaryDirectory() as scratch:
            shipped = unpack(study.name, Path(scratch))
            results = shutil.ignore_patterns("study.json", *_RESULTS)
            shutil.copytree(shipped.path, study.path, ignore=results, dirs_exist_ok=True)


def _carry_out(workspace: Workspace, requests: list[Request]) -> None:
    if failures := run_with_bar(workspace, *requests).failures:
        raise SystemExit(str(failures))


def _halve_weights(folder: LearnerFolder) -> None:
    """Round a model's weights. Its measurements stay only if that changes none of them."""
    weights = read_arrays(folder.weights_path)
    halved = {name: x.astype(np.float16).astype(np.float32) for name, x in weights.items()}
    folder.write_trained(halved, {}, folder.training() or TrainingRecord())


def _pack_rounded(study: StudyFolder, images: Path | None = None) -> None:
    with TemporaryDirectory() as scratch:
        for file in study_files(study, weights=True):
            copy = Path(scratch, STUDY, file.relative_to(study.path))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
            if file.parent.name in _RESULTS and file.suffix == ".safetensors":
                _round(copy)
        if images:
            shutil.copytree(images, Path(scratch, IMAGES))
        _pack(study.name, Path(scratch))


def _round(file: Path) -> None:
    arrays = read_arrays(file)
    for name in arrays:
        if bits := _BITS.get(name.partition(".")[0]):
            arrays[name] = rounded(arrays[name], bits)
    write_arrays(file, arrays, read_header(file))


def _pack(name: str, folder: Path) -> None:
    """Files of one kind compress better together."""
    files = (file for file in folder.rglob("*") if file.is_file())
    by_kind = sorted(files, key=lambda file: (file.name.partition("-")[0], file))
    path = pack_path(name)
    pack(path, ((x.relative_to(folder), x.read_bytes()) for x in by_kind), width=2, effort=6)
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    makers = {DIGITS_EXAMPLE: digits, PACS_DOWNLOAD: pacs_download, PACS_EXAMPLE: pacs_example}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", choices=makers)
    parser.add_argument("source", nargs="*")
    given = parser.parse_args()
    makers[given.pack](Workspace.find(), *given.source)
