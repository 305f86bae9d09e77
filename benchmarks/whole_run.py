"""A whole `cas run` of six objectives on ResNet-18, by the clock, beside a plain timm loop.

Each case starts with an empty workspace and cache, on the images of CAS_TEST_PACS. The machine
should be idle. `first_summary` is when the first model's advice for the held-out domain was in
hand, and `left_off_by` the most that the time left was off after the first tenth of the run.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from cas_core import CasError, open_study
from cas_core.study.progress import runs_of
from cas_core.study.workspace import Workspace

OBJECTIVES, TARGET = ("erm", "irm", "coral", "dann", "mixup", "cirl"), "sketch"
CASES = ("plain", "training", "circuits", "busy", "one-core")
_LAST_SECONDS = 10  # in which a ratio of the times left says little


def plain(pacs: str, objectives: list[str]) -> dict[str, float]:
    started = time.perf_counter()
    script = Path(__file__).with_name("plain_loop.py")
    subprocess.run([sys.executable, script, pacs, *objectives], check=True, capture_output=True)
    return {"seconds": time.perf_counter() - started}


def ours(pacs: str, objectives: list[str], circuits: bool) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        workspace, command = Workspace(Path(folder)), Path(sys.executable).with_name("cas")
        flags = ["--study", "s", "--target", TARGET, "--workspace", folder]
        flags += [f"--objective={name}" for name in objectives] + ["--no-circuits"] * (not circuits)
        started, found, promised = time.perf_counter(), {}, []
        with subprocess.Popen([command, "run", pacs, *flags], stderr=subprocess.DEVNULL) as run:
            while run.poll() is None:
                time.sleep(0.5)
                for status in runs_of(workspace, "s"):
                    if (left := status.seconds_left) is not None:
                        promised.append((time.perf_counter() - started, left))
                if "first_summary" not in found and _briefed(workspace):
                    found["first_summary"] = time.perf_counter() - started
        if run.returncode:
            raise SystemExit("The run failed.")
    seconds = time.perf_counter() - started
    ratios = [
        left / (seconds - at)
        for at, left in promised
        if seconds / 10 < at < seconds - _LAST_SECONDS
    ]
    return {"seconds": seconds, **found, "left_off_by": max(max(ratios), 1 / min(ratios))}


def _briefed(workspace: Workspace) -> bool:
    # Asking costs the run some of a core, so it waits until a model has its features.
    if len(list(workspace.studies_path.glob("s/learners/*/measurements/features-*"))) > 3:
        with suppress(CasError):
            return bool(open_study("s", workspace.path).advice(TARGET))
    return False


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
        try:
            yield
        finally:
            spinning.kill()


@contextmanager
def one_core() -> Iterator[None]:
    """Children inherit both the core and the number of threads."""
    with ExitStack() as undo:
        undo.callback(psutil.Process().cpu_affinity, psutil.Process().cpu_affinity())
        undo.callback(os.environ.pop, "OMP_NUM_THREADS")
        os.environ["OMP_NUM_THREADS"] = "1"
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:1])
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--objective", action="append", choices=OBJECTIVES)
    flags, pacs, first = parser.parse_args(), os.environ["CAS_TEST_PACS"], None
    names = flags.objective or [*OBJECTIVES]
    for case in flags.case or CASES:
        with {"busy": busy_neighbour, "one-core": one_core}.get(case, ExitStack)():
            found = plain(pacs, names) if case == "plain" else ours(pacs, names, case != "training")
        first = first or found["seconds"]
        found["of_the_first_case"] = found["seconds"] / first
        print(json.dumps({"case": case} | {k: round(v, 2) for k, v in found.items()}), flush=True)


if __name__ == "__main__":
    main()
