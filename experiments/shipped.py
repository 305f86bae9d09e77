"""Makes the packs of cas_core/runs/shipped.

python -m experiments.shipped digits
python -m experiments.shipped adapters PACS_FOLDER
python -m experiments.shipped pacs STUDY     # abridges what `cas rebuild-example` has trained
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from cas_core.data.digits import DESCRIPTION, write_digits
from cas_core.runs.examples import IMAGES, PER_CLASS, STUDY, pack_path
from cas_core.runs.runner import run_to_end
from cas_core.settings.requests import (
    DIGITS_EXAMPLE,
    PACS_ADAPTERS,
    PACS_EXAMPLE,
    ExtendRequest,
    Request,
    RunRequest,
)
from cas_core.study.archive import study_files
from cas_core.study.files import Arrays, read_arrays, read_header, write_arrays
from cas_core.study.folders import LearnerFolder, StudyFolder
from cas_core.study.reader import read_study
from cas_core.study.records import TrainingRecord
from cas_core.study.references import read_image_features, reference_paths, write_image_features
from cas_core.study.workspace import Workspace
from experiments.abridging import abridge, featured_in, rounded
from experiments.packing import pack

DIGITS, IMAGES_A_DIGIT = 6, 50
# The bits of mantissa that these arrays keep. Sampling noise is far larger than the rounding.
_BITS = {"edges": 2, "nodes": 7, "units": 2, "features": 5}
_REFERENCE_BITS = 3
_CUT = (
    f" This is a cut of the demo: {DIGITS} digits, one held-out domain, weights in half precision "
    "and circuits rounded to a digit or two. The Runs page builds the whole demo."
)


def digits(workspace: Workspace) -> None:
    """A cut of the demo, with all that its estimate and its repair need without a network."""
    images, study = workspace.path / IMAGES, workspace.study(STUDY)
    write_digits(images, IMAGES_A_DIGIT, DIGITS)
    study.create(DESCRIPTION + _CUT)
    base = RunRequest(data=str(images), study=STUDY, backbone="convnet", target="street")
    base = base.replace(extraction={"edge_dtype": "float16"})
    runs = [base.replace(objective=("erm", "coral", "cirl")), base.replace(ratio=16)]
    _carry_out(workspace, [run.replace(no_circuits=True) for run in runs])
    for folder in study.learners():  # before they are measured
        _rewrite_weights(folder, lambda x: x.astype(np.float16).astype(np.float32))
    _carry_out(workspace, [*runs, ExtendRequest(study=STUDY, judge="street")])
    for folder in study.learners():
        _round_measurements(folder)
    _round_references(study)
    files = [(IMAGES / x.relative_to(images), x) for x in sorted(images.rglob("*.png"))]
    _write(DIGITS_EXAMPLE, study, study_files(study, weights=True), files)


def adapters(workspace: Workspace, pacs: str) -> None:
    """The example's model to take for sketches, and a pair that shows what CIRL changes."""
    base = RunRequest(
        data=pacs, study=STUDY, target="sketch", max_per_class=PER_CLASS, no_circuits=True
    )
    pair = base.replace(backbone="resnet18", objective=("erm", "cirl"))
    _carry_out(workspace, [base.replace(backbone="dinov2_small", objective="coral"), pair])
    study, files = workspace.study(STUDY), []
    for folder in study.learners():
        _rewrite_weights(folder, lambda x: x.astype(np.float16))
        files += folder.path.glob("*.*")
    _write(PACS_ADAPTERS, study, files)


def pacs(workspace: Workspace, name: str) -> None:
    whole, short = read_study(Workspace.find(), name), workspace.study(STUDY)
    abridge(whole, short, featured_in(whole))
    _write(PACS_EXAMPLE, short, study_files(short, weights=False))


def _carry_out(workspace: Workspace, runs: list[Request]) -> None:
    for run in runs:
        if failures := run_to_end(workspace, [run], lambda words, share: None, print).failures:
            raise SystemExit(str(failures))


def _rewrite_weights(folder: LearnerFolder, change: Callable[[NDArray], NDArray]) -> None:
    weights: Arrays = {name: change(x) for name, x in read_arrays(folder.weights_path).items()}
    folder.write_trained(weights, {}, folder.training() or TrainingRecord())


def _round_measurements(folder: LearnerFolder) -> None:
    for path in folder.measurement_paths():
        arrays = read_arrays(path)
        for name in arrays:
            if bits := _BITS.get(name.partition(".")[0]):
                arrays[name] = rounded(arrays[name], bits)
        write_arrays(path, arrays, read_header(path))


def _round_references(study: StudyFolder) -> None:
    for path in reference_paths(study):
        if path.suffix == ".safetensors":
            ids, features = read_image_features(path)
            write_image_features(
                path, dict(zip(ids, rounded(features, _REFERENCE_BITS), strict=True))
            )


def _write(
    name: str,
    study: StudyFolder,
    files: list[Path],
    more: list[tuple[Path, Path]] | None = None,
) -> None:
    by_kind = sorted(files, key=lambda file: (file.name.partition("-")[0], file))
    named = [(STUDY / file.relative_to(study.path), file) for file in by_kind] + (more or [])
    pack(pack_path(name), ((place, file.read_bytes()) for place, file in named), width=2, effort=6)
    print(f"{pack_path(name)}: {pack_path(name).stat().st_size / 1e6:.1f} MB")


def main() -> None:
    makers: dict[str, Callable[..., None]] = {"digits": digits, "adapters": adapters, "pacs": pacs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", choices=makers)
    parser.add_argument("source", nargs="*")
    flags = parser.parse_args()
    with TemporaryDirectory() as scratch:
        makers[flags.pack](Workspace(Path(scratch)), *flags.source)


if __name__ == "__main__":
    main()
