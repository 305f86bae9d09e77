"""On a GPU machine with no network: GPU tests, the benchmark and experiments, until time is up.

    python3 -m experiments.on_gpu --minutes 9 --out results

It needs the bundle of `make gpu-bundle`. Experiments resume from their tables in
experiments/results, which it copies to `--out` with its log. Until it has unpacked the bundle it
imports only the standard library.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GPU_TESTS = (
    "tests/engine/extraction/test_passes.py",
    "tests/engine/training/test_run.py",
    "tests/engine/test_device.py",
)
STEPS = ("tests", "benchmark", "training --stage long")
_SECONDS_TO_END = 8
_LINES_SHOWN = 12


def unpack(bundle: Path, folder: Path) -> dict[str, str]:
    """The environment in which Python finds the bundle's packages, weights and images."""
    if not (bundle / "images.tar.xz").exists():
        raise SystemExit(f"There is no bundle in {bundle}. Make one with `make gpu-bundle`.")
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        for archive in bundle.glob("*.tar.xz"):
            with tarfile.open(archive) as tar:
                tar.extractall(partial, filter="data")
        for wheel in bundle.glob("wheels/*.whl"):
            with zipfile.ZipFile(wheel) as files:
                files.extractall(partial / "site")
        _declare_project(partial / "site")
        partial.rename(folder)
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, folder / "site"))),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_CACHE": str(folder / "hub"),
        "HF_HUB_OFFLINE": "1",
        "CAS_WORKSPACE": str(folder / "workspace"),
        "CAS_TEST_PACS": str(folder / "pacs"),
        "OMP_NUM_THREADS": "1",
    }


def _declare_project(site: Path) -> None:
    """Workers record the project's version, and there is nothing here to build it with."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    record = site / f"cas_dashboard-{project['version']}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")


def command_of(step: str, pacs: str, workers: int, seconds: float) -> list[str]:
    name, *flags = shlex.split(step)
    if name == "tests":
        return ["-m", "pytest", "-q", "-m", "gpu", "-n", str(min(workers, 6)), *GPU_TESTS, *flags]
    if name == "benchmark":
        return ["benchmarks/gpu.py", *flags]
    limits = ["--workers", str(workers), "--seconds", f"{seconds:.0f}"]
    return ["-m", f"experiments.{name}", pacs, *limits, *flags]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", default=STEPS, help="an experiment takes its flags")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--bundle", type=Path, default=ROOT / "gpu-bundle")
    parser.add_argument("--workers", type=int, default=max(1, (os.cpu_count() or 1) - 2))
    flags = parser.parse_args()
    started, since = time.monotonic(), time.time()
    stamp = "-".join(str(file.stat().st_size) for file in sorted(flags.bundle.glob("*.tar.xz")))
    environment = unpack(flags.bundle, Path(tempfile.gettempdir(), f"cas-bundle-{stamp}"))
    flags.out.mkdir(parents=True, exist_ok=True)
    log, failed = flags.out / "log.txt", False
    for step in flags.steps:
        left = 60 * flags.minutes - (time.monotonic() - started)
        if left < 3 * _SECONDS_TO_END:
            print(f"No time is left for: {step}")
            continue
        words = command_of(
            step, environment["CAS_TEST_PACS"], flags.workers, left - 2 * _SECONDS_TO_END
        )
        with log.open("a") as output:
            status = subprocess.call(
                ["timeout", f"{left:.0f}", sys.executable, *words],
                cwd=ROOT,
                env=environment,
                stdout=output,
                stderr=output,
            )
        failed |= status != 0
        print(*log.read_text().splitlines()[-_LINES_SHOWN:], sep="\n")
        print(f"{step}: status {status} at {time.monotonic() - started:.0f} s", flush=True)
        for table in ROOT.glob("experiments/results/*"):
            if table.stat().st_mtime > since:
                shutil.copy(table, flags.out)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
