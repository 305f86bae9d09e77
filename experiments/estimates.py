"""How well a model's failures on a new domain are estimated and repaired, beside the baselines.

    python -m experiments.estimates PACS_FOLDER

It resumes where it stopped, writes `results/estimates.csv` and prints its tables. With no folder it
only prints them. The method was chosen with sketch and art held out.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from cas_core.data.digits import write_digits
from cas_core.estimates.second_opinion import ModelFeatures, Witness
from cas_core.runs.examples import BACKBONES
from cas_core.settings.requests import AssessRequest, RunRequest
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from experiments.estimate_scores import scores, tables
from experiments.pacs import carry_out

RESULT = Path(__file__).with_name("results") / "estimates.csv"
PACS, SKETCH, DIGITS = "estimates-pacs", "estimates-sketch", "estimates-digits"
WHOLE_SKETCH = "whole sketch"
ALIENS, ALIEN_IMAGES = ("noise", "another task"), 100
DRAWS = 3  # of the classes that are rare, or absent


class Case(NamedTuple):
    domain: str
    views: dict[str, ModelFeatures]  # by backbone
    labels: NDArray[np.int64]


def _plain(data: Path, study: str) -> RunRequest:
    return RunRequest(data=str(data), study=study, target="all", objective="erm", no_circuits=True)


def pacs_request(pacs: Path) -> RunRequest:
    recipe = {"cpu_precision": "bfloat16"}
    return _plain(pacs, PACS).replace(backbone=BACKBONES, max_per_class=150, recipe=recipe)


def measure(workspace: Workspace, pacs: Path) -> None:
    write_digits(digits := workspace.path / "data" / "digits")
    run = pacs_request(pacs)
    for request in (
        run,
        _plain(digits, DIGITS).replace(backbone="convnet"),
        run.replace(study=SKETCH, target="sketch"),
        AssessRequest(study=SKETCH, folder=str(pacs / "sketch"), name=WHOLE_SKETCH),
        *_aliens(workspace, SKETCH, digits),
        *_aliens(workspace, DIGITS, pacs),
    ):
        carry_out(workspace, [request], None)


def _aliens(workspace: Workspace, study: str, other_task: Path) -> Iterator[AssessRequest]:
    random, files = np.random.default_rng(0), sorted(other_task.glob("*/*/*"))
    noise = random.integers(0, 256, (ALIEN_IMAGES, 128, 128, 3), np.uint8)
    others = random.choice(len(files), ALIEN_IMAGES, replace=False)
    drawn = map(Image.fromarray, noise), (Image.open(files[n]) for n in others)
    for name, images in zip(ALIENS, drawn, strict=True):
        (folder := workspace.path / "data" / study / name).mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(images):
            image.save(folder / f"{number}.png")
        yield AssessRequest(study=study, folder=str(folder))


def cases(workspace: Workspace, study: str, domain: str | None = None) -> Iterator[Case]:
    for fold in read_study(workspace, study).folds:
        name = domain or fold.target
        found = fold.learners[0].predictions(name)
        ids, rows = np.unique(found.ids, return_index=True)
        views = {each.spec.backbone: Witness.of(each, name).view(ids) for each in fold.learners}
        yield Case(name, views, found.labels[rows])


def scenarios(case: Case) -> Iterator[tuple[str, Case]]:
    def part(kept: NDArray[np.bool_]) -> Case:
        views = {name: replace(view, target=view.target[kept]) for name, view in case.views.items()}
        return Case(case.domain, views, case.labels[kept])

    yield "as it is", case
    random, classes = np.random.default_rng(0), case.labels.max() + 1
    for draw in range(DRAWS):
        shares = random.permutation(np.geomspace(1, 0.1, classes))
        yield "skewed 10 : 1", part(random.random(len(case.labels)) < shares[case.labels])
        present = random.permutation(classes)[: (classes + draw % 2) // 2]
        yield "half absent", part(np.isin(case.labels, present))
    # One half of the sources' validation images plays the new domain.
    labels = next(iter(case.views.values())).labels
    new = random.random(len(labels)) < 0.5
    views = {
        name: replace(view, source=view.source[~new], labels=labels[~new], target=view.source[new])
        for name, view in case.views.items()
    }
    yield "no shift", Case(case.domain, views, labels[new])


def rows(workspace: Workspace) -> Iterator[dict[str, object]]:
    found = [
        (data, *each)
        for data, study in (("PACS", PACS), ("digits", DIGITS))
        for case in cases(workspace, study)
        for each in scenarios(case)
    ]
    found += [(WHOLE_SKETCH, "as it is", case) for case in cases(workspace, SKETCH, WHOLE_SKETCH)]
    found += [
        (data, name, case)
        for data, study in (("PACS", SKETCH), ("digits", DIGITS))
        for name in ALIENS
        for case in cases(workspace, study, name)
    ]
    for data, scenario, (domain, views, labels) in found:
        panels = [("alone", {name: view}) for name, view in views.items()]
        for panel, group in panels + [("three", views)] * (len(views) > 1):
            where = {"data": data, "scenario": scenario, "domain": domain, "panel": panel}
            for backbone, row in zip(group, scores(list(group.values()), labels), strict=True):
                yield where | {"backbone": backbone} | row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", nargs="?", type=Path)
    if pacs := parser.parse_args().pacs:
        measure(Workspace.find(), pacs)
        pd.DataFrame(rows(Workspace.find())).to_csv(RESULT, index=False, float_format="%.3f")
    for title, table in tables(pd.read_csv(RESULT)):
        print(f"\n{title}\n{table.round(2).to_string()}")
