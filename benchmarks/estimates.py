"""Time and peak memory of estimating and repairing a new domain, once its features are stored.

    python -m benchmarks.estimates [--images 10000 100000]

Three models give the opinion, with features as wide as ResNet-18's, ResNet-50's and DINOv2-S's. The
time is set against reading those features and applying each model's head to them.
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cas_core.estimates.class_report import estimate
from cas_core.estimates.repair import make_repair
from cas_core.study.measurements import write_features
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace
from tests.support.studies import CLASSES, NEW_DOMAIN, write_study

WIDTHS = (512, 2048, 384)


def build(workspace: Workspace, images: int) -> None:
    options = {"classes": CLASSES, "each": images // len(CLASSES), "learners": len(WIDTHS)}
    write_study(workspace, **NEW_DOMAIN | options, by_backbone=True)
    random = np.random.default_rng(0)
    for model, width in zip(read_study(workspace, "planted").learners, WIDTHS, strict=True):
        narrow = model.features("camera").weight.shape[1]
        turn = np.linalg.qr(random.normal(size=(width, narrow)))[0].T.astype(np.float32)
        for what in (each for each in model.files if each.kind == "features"):
            old = model.features(what.images)
            rows = np.vstack([(chunk @ turn).astype(np.float16) for chunk in old.chunks()])
            write_features(model.folder, what, old.ids, rows, (old.weight @ turn, old.bias))


def apply_heads(study: StudyReader) -> None:
    for features in (model.features("camera") for model in study.learners):
        for chunk in features.chunks():
            chunk @ features.weight.T


def measure(step: Callable[[], object]) -> tuple[float, float]:
    tracemalloc.start()
    start = time.perf_counter()
    step()
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def report(study: StudyReader, images: int) -> None:
    model = study.learners[0]
    steps = {
        "apply the heads": lambda: apply_heads(study),
        "estimate": lambda: estimate(study, model, "camera"),
        "repair": lambda: make_repair(study, model, "camera"),
    }
    found = {name: measure(step) for name, step in steps.items()}
    for name, (seconds, peak) in found.items():
        ratio = seconds / found["apply the heads"][0]
        print(f"{images:8,} images  {name:16} {seconds:5.1f} s {ratio:5.1f} × {peak:5.0f} MB")


if __name__ == "__main__":
    import sklearn.utils.extmath  # noqa: F401  (its import is no part of the work)

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    for count in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as top:
            build(Workspace(Path(top)), count)
            report(read_study(Workspace(Path(top)), "planted"), count)
