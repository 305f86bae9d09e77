"""How soon a warm worker gives a restore test, its cards' crops, and one unit's panel.

    python -m benchmarks.explaining STUDY [--domain DOMAIN] [--workspace DIR]

The study needs its images and weights. For each model that holds the domain out, one class warms
the worker up, and the others are timed. Nothing comes from the derived cache. CPU time is that of
this process and its worker.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copytree

import pandas as pd
import psutil

from cas_core.circuits.cards import suspects
from cas_core.circuits.crops import crops_by_domain
from cas_core.circuits.explanation import explanation
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace

CARDS, CLASSES = 6, 3


def cpu_seconds() -> float:
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in [own, *own.children()])


def measure(study: StudyReader, learner: Learner) -> pd.DataFrame:
    rows = []

    @contextmanager
    def timed(step: str) -> Iterator[None]:
        cpu, start = cpu_seconds(), time.perf_counter()
        yield
        rows.append((cls, step, time.perf_counter() - start, cpu_seconds() - cpu))

    for cls in range(min(1 + CLASSES, len(learner.classes))):
        with timed("restore test"):
            found = explanation(study, learner, learner.held_out, cls)
        with timed("cards"):
            first = suspects(study, found, found.leading(CARDS), images=True)[0]
        with timed("panel"):
            crops_by_domain(study, learner, first.row["unit"], first.row["sign"], cls)
        assert first.before and not first.before[0].whole, "The worker cut no crop."
    times = pd.DataFrame(rows, columns=["cls", "step", "seconds", "CPU seconds"])
    return times[times.pop("cls") > 0].groupby("step", sort=False).median()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study")
    parser.add_argument("--domain", default="sketch")
    parser.add_argument("--workspace")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in (Path("studies", options.study), "locations"):
            copytree(Workspace.find(options.workspace).path / part, Path(scratch, part))
        study = read_study(Workspace.find(scratch), options.study)
        for learner in study.fold(options.domain).learners:
            print(learner.id, measure(study, learner).round(2).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
