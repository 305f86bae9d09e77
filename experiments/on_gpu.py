"""Works off the GPU's queue on a machine with no network, until the time is up.

    python3 -m experiments.on_gpu --minutes 9 --out results

1. `tests`: the tests that compare CUDA's numbers with the CPU's.
2. `speed`: the references' and extraction's speed (`benchmarks/gpu.py`).
3. `cirl`: ERM and CIRL at the CIRL paper's recipe, on one fold (`papers.py`).
4. `cas`: twelve ResNet-18 models at the CAS paper's recipe, on that fold (`papers.py`).

Run it again to go on. On the same machine, finished steps are skipped and a training goes on from
its checkpoint. For another machine, first copy `--out` to experiments/results/gpu: only the
models that were unfinished start again.

It exits with 0 when all is done, 1 when a step failed, and 3 when it needs more time. It needs the
bundle of `make gpu-bundle`, and imports none of the packages that the bundle brings.

The recipes are the papers', but the images are not: the bundle's are small and are enlarged, and
they get our split. So compare the models with each other, and not with the papers' accuracies.
Name steps to run only those. `--small` shrinks every step, for a rehearsal on a CPU.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EARLIER_RESULTS = ROOT / "experiments" / "results" / "gpu"
STEPS = ("tests", "speed", "cirl", "cas")
FAILED, UNFINISHED = 1, 3

_TIMED_OUT = 124  # the status that `timeout` gives
_LEAST_SECONDS = 20  # a step that has less gets no further than its imports
_LINES_SHOWN = 15


def unpack(bundle: Path, scratch: Path) -> Path:
    """Return the folder in `scratch` that holds the bundle's contents, unpacking them only once."""
    if not (bundle / "about.txt").exists():
        raise SystemExit(f"There is no bundle in {bundle}. Make one with `make gpu-bundle`.")
    archives = sorted(bundle.glob("*.tar.xz"))
    sizes = "-".join(str(archive.stat().st_size) for archive in archives)
    folder = scratch / f"cas-bundle-{sizes}"
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=scratch))
        for archive in archives:
            with tarfile.open(archive) as tar:
                tar.extractall(partial, filter="data")
        _declare_project(partial / "site")
        partial.rename(folder)
    return folder


def _declare_project(site: Path) -> None:
    """Workers record the project's version, and there is nothing here to build it with."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    record = site / f"cas_dashboard-{project['version']}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")


def environment_of(unpacked: Path) -> dict[str, str]:
    """Return the environment in which Python finds a bundle's packages, weights and images."""
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, unpacked / "site"))),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_CACHE": str(unpacked / "hub"),
        "HF_HUB_OFFLINE": "1",
        "CAS_WORKSPACE": str(unpacked / "workspace"),
        "CAS_TEST_PACS": str(unpacked / "pacs"),
        "OMP_NUM_THREADS": "1",
    }


def gpu_test_files() -> list[str]:
    """Return the files that hold a GPU test. Others import packages that the machine may lack."""
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return [str(file) for file in files if "\n@pytest.mark.gpu\n" in file.read_text("utf-8")]


def command_of(step: str, unpacked: Path, results: Path, flags: argparse.Namespace) -> list[str]:
    """Return the words that follow `python` in a step's command."""
    if step == "tests":
        return ["-m", "pytest", "-q", "--tb=short", "-m", "gpu", *gpu_test_files()]
    small = ["--small"] if flags.small else []
    if step == "speed":
        return ["benchmarks/gpu.py", f"--to={results / 'speed.json'}", *small]
    options = [f"--table={results / 'papers.csv'}", f"--workers={flags.workers}", *small]
    return ["-m", "experiments.papers", step, str(unpacked / "pacs"), *options]


def work_through(unpacked: Path, flags: argparse.Namespace, deadline: float) -> int:
    """Run the steps that are due, and return the exit status. A failed step stops no other."""
    results = unpacked / ("small-results" if flags.small else "results")
    if EARLIER_RESULTS.exists() and not results.exists() and not flags.small:
        shutil.copytree(EARLIER_RESULTS, results)
    results.mkdir(exist_ok=True)
    log, record = results / "log.txt", results / "finished.txt"
    finished = record.read_text().split() if record.exists() else []

    def say(line: str) -> None:
        print(line, flush=True)
        with log.open("a") as output:
            print(line, file=output)

    say((flags.bundle / "about.txt").read_text().strip())
    failed, unfinished = [], []
    for step in flags.steps or [step for step in STEPS if step not in finished]:
        started = time.monotonic()
        if deadline - started < _LEAST_SECONDS:
            unfinished.append(step)
            continue
        words = command_of(step, unpacked, results, flags)
        status = _run(words, deadline - started, environment_of(unpacked), log)
        if status == 0:
            finished.append(step)
            record.write_text("\n".join(finished) + "\n")
        elif status == _TIMED_OUT:
            unfinished.append(step)
        else:
            failed.append(step)
        say(f"{step}: status {status} after {time.monotonic() - started:.0f} s")
        shutil.copytree(results, flags.out, dirs_exist_ok=True)
    for state, steps in (("Finished", finished), ("Failed", failed), ("Out of time", unfinished)):
        if steps:
            say(f"{state}: {', '.join(dict.fromkeys(steps))}.")
    shutil.copytree(results, flags.out, dirs_exist_ok=True)
    if failed:
        return FAILED
    return UNFINISHED if unfinished else 0


def _run(words: list[str], seconds: float, environment: dict[str, str], log: Path) -> int:
    """Run Python with its output in the log, and show the end. `timeout` ends its workers too."""
    earlier = log.stat().st_size
    with log.open("a") as output:
        command = ["timeout", f"{seconds:.0f}", sys.executable, *words]
        status = subprocess.call(command, cwd=ROOT, env=environment, stdout=output, stderr=output)
    lines = log.read_bytes()[earlier:].decode(errors="replace").splitlines()
    print(*lines[-_LINES_SHOWN:], sep="\n")
    return status


def _require_cuda() -> None:
    """Without CUDA the tests would be skipped and pass, and the trainings would take days."""
    import torch

    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA here. To rehearse on the CPU, add --small.")


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("steps", nargs="*", help="default: all that are not finished")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--bundle", type=Path, default=ROOT / "gpu-bundle")
    # More would finish later and all at once, so a machine that is taken away would lose more.
    parser.add_argument("--workers", type=int, default=4, help="models that share the GPU")
    parser.add_argument("--small", action="store_true", help="shrink every step, to rehearse")
    flags = parser.parse_args(arguments)
    if unknown := [step for step in flags.steps if step not in STEPS]:
        parser.error(f"There is no step {unknown[0]!r}. The steps are: {', '.join(STEPS)}.")
    deadline = time.monotonic() + 60 * flags.minutes
    if not flags.small:
        _require_cuda()
    return work_through(unpack(flags.bundle, Path(tempfile.gettempdir())), flags, deadline)


if __name__ == "__main__":
    raise SystemExit(main())
