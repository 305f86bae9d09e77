"""What the CAS paper's study would need at DomainNet's size, with workers like this machine.

It is a run's own estimate: a few steps of each model are timed, and nothing else is run.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cas_core.data.catalog import Catalog
from cas_core.engine.rehearsing import rehearse
from cas_core.engine.tasks import describe
from cas_core.runs.forecast import Forecast, duration_words
from cas_core.runs.plans import run_wishes
from cas_core.runs.tasks import unfinished
from cas_core.settings.names import REGULARIZERS
from cas_core.settings.requests import RunRequest
from cas_core.study.files import size_words
from cas_core.study.workspace import Workspace

DOMAINS, CLASSES, IMAGES, K = list("abcdef"), 345, 600_000, 164


def catalog() -> Catalog:
    ids, rng = np.arange(IMAGES), np.random.default_rng(0)
    columns = {
        "id": ids,
        "path": ids.astype(str),
        "domain": rng.choice(DOMAINS, IMAGES),
        "label": rng.integers(CLASSES, size=IMAGES).astype(str),
        "split": rng.choice(["train", "val"], IMAGES, p=[0.8, 0.2]),
    }
    return Catalog(pd.DataFrame(columns))


def main(workspace: Workspace) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="quick")
    parser.add_argument("--device")
    options = parser.parse_args()
    request = RunRequest(
        data="",
        study="domainnet",
        target=("all",),
        preset=options.preset,
        k=K,
        backbone=("resnet50", "mixer", "vit_small", "resnet18"),
        objective=("erm", "irm", "coral", "dann"),
        regularizer=REGULARIZERS,
    )
    images, machine, study = catalog(), describe(options.device), workspace.study(request.study)
    jobs = unfinished(study, run_wishes(request)(images))
    timing = partial(rehearse, device=machine.devices[0])
    forecast = Forecast(workspace, study, jobs, [images], machine, timing)
    print(f"{len(jobs)} models: {size_words(forecast.estimate(1).study_bytes)} of results")
    for workers in (1, 8, 64):
        print(f"  {workers} × {machine.name}: {duration_words(forecast.estimate(workers).seconds)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Workspace(Path(folder)))
