"""Whole commands by the clock, at default settings, on the images of CAS_TEST_PACS.

    python benchmarks/whole_run.py [--case NAME]… [--repeats 1]

- `first`: from an empty workspace to the default pool's first answer on the held-out domain.
- `four`: four ResNet-18 models with their circuits, and then `cas rank` on them.
- `one-core`: the same run on one core.
- `tenfold`: the same run on ten crops of each image.
- `plain`: a timm loop that only trains and evaluates those models.
- `growth`: a `convnet` on 10,000 small synthetic images, and on ten times as many.

The cases take turns, and the last lines give the medians of their repeats.

Memory is the peak of the sum over a run's processes. `own_gb` leaves out mapped files, such as
libraries and cached activations, which the system shares and may drop. `resident_gb` has them too.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from assess import write_crops
from PIL import Image

from cas_core import CasError, open_study

OBJECTIVES, TARGET = ("erm", "irm", "coral", "dann"), "sketch"
FOUR_MODELS = [f"--objective={name}" for name in OBJECTIVES]
CAS = Path(sys.executable).with_name("cas")
Figures = dict[str, float]


def watched(*command: str | Path, until: Callable[[], bool] = lambda: False) -> Figures:
    """Return a command's seconds and memory, up to its end or to the moment that `until` holds."""
    started, own, resident = time.perf_counter(), 0, 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None and not until():
        with suppress(psutil.NoSuchProcess):
            sizes = [each.memory_info() for each in [process, *process.children(recursive=True)]]
            own = max(own, sum(each.rss - each.shared for each in sizes))
            resident = max(resident, sum(each.rss for each in sizes))
        time.sleep(0.1)
    seconds = time.perf_counter() - started
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        process.wait()
    elif process.returncode:
        raise SystemExit(f"This failed: {command}")
    return {"seconds": seconds, "own_gb": own / 1e9, "resident_gb": resident / 1e9}


def run_on_pacs(work: Path, pacs: Path | None = None) -> list[str | Path]:
    """Return the command that trains the default pool."""
    data = pacs or os.environ["CAS_TEST_PACS"]
    return [CAS, "run", data, "--study=s", f"--target={TARGET}", f"--workspace={work}"]


def first(work: Path) -> Figures:
    """Time the default pool until a model's advice for the held-out domain is in hand."""

    def has_answered() -> bool:
        # Asking costs the run some of a core, so it waits until a model has its features.
        if len(list(work.glob("studies/s/learners/*/measurements/features-*"))) > 3:
            with suppress(CasError):
                return open_study("s", work).advice(TARGET)["basis"] == "measured"
        return False

    return watched(*run_on_pacs(work), until=has_answered)


def four(work: Path) -> Figures:
    """Time four models with their circuits, and then the median of five rankings."""
    found = watched(*run_on_pacs(work), *FOUR_MODELS)
    rankings = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([CAS, "rank", "s", f"--workspace={work}"], check=True, capture_output=True)
        rankings.append(time.perf_counter() - started)
    return found | {"first_rank": rankings[0], "rank": statistics.median(rankings)}


def one_core(work: Path) -> Figures:
    """Time the same with one core, and one thread."""
    core = str(psutil.Process().cpu_affinity()[-1])
    alone = "env", "OMP_NUM_THREADS=1", "taskset", "--cpu-list", core
    return watched(*alone, *run_on_pacs(work), *FOUR_MODELS)


def tenfold(work: Path) -> Figures:
    """Time the four models on ten times the images."""
    for folder in Path(os.environ["CAS_TEST_PACS"]).glob("*/*/"):
        images = sorted(folder.iterdir())
        write_crops(images, work / "crops" / folder.parent.name / folder.name, 10 * len(images))
    return watched(*run_on_pacs(work / "workspace", work / "crops"), *FOUR_MODELS)


def plain(work: Path) -> Figures:
    """Time the plain loop."""
    script = Path(__file__).with_name("plain_loop.py")
    return watched(sys.executable, script, os.environ["CAS_TEST_PACS"], *OBJECTIVES)


def growth(work: Path) -> Figures:
    """Return the memory of a run, and of one on ten times the images."""
    found = {}
    for count in (10_000, 100_000):
        write_images(work / str(count), count)
        command = CAS, "run", work / str(count), f"--workspace={work}", f"--study=s{count}"
        # By epoch, and with little pretraining, so that no fixed cost hides the growth.
        flags = "--backbone=convnet", "--recipe=epochs=1", "--recipe=pretrain_steps=20"
        found[f"own_gb at {count}"] = watched(*command, *flags, "--target=domain0")["own_gb"]
    return found


def write_images(folder: Path, count: int, domains: int = 4, classes: int = 10) -> None:
    """Write noise over a pattern for each class, in a tint for each domain, at 32 px."""
    random = np.random.default_rng(0)
    patterns = random.uniform(0, 128, (classes, 4, 4, 3)).repeat(8, 1).repeat(8, 2)
    tints = random.uniform(0, 64, (domains, 3))
    for domain, label in product(range(domains), range(classes)):
        target = folder / f"domain{domain}" / f"class{label}"
        target.mkdir(parents=True)
        for number in range(count // (domains * classes)):
            pixels = patterns[label] + tints[domain] + random.uniform(0, 63, (32, 32, 3))
            image = Image.fromarray(pixels.astype(np.uint8))
            image.save(target / f"{number}.png", compress_level=0)


CASES = {
    "first": first,
    "four": four,
    "one-core": one_core,
    "tenfold": tenfold,
    "plain": plain,
    "growth": growth,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--repeats", type=int, default=1)
    asked, rows = parser.parse_args(), []
    for case in (asked.case or list(CASES)) * asked.repeats:
        with TemporaryDirectory() as scratch:
            figures = {name: round(x, 2) for name, x in CASES[case](Path(scratch)).items()}
        rows.append({"case": case} | figures)
        print(json.dumps(rows[-1]), flush=True)
    print(pd.DataFrame(rows).groupby("case", sort=False).median().to_string(na_rep=""))
