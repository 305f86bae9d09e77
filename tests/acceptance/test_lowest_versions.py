"""The main job with the lowest version of each dependency that we declare."""

import re
import site
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.browser import ROOT
from tests.support.installed import build_wheel, call, run_a_study_and_visit_every_page

pytestmark = pytest.mark.acceptance

KEPT = ("torch", "torchvision")  # gigabytes: these stay as they are installed


def floors():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return {
        each.name: next(bound.version for bound in each.specifier if bound.operator == ">=")
        for each in map(Requirement, declared)
        if each.name not in KEPT
    }


def install_lowest(pip):
    """A version that has no wheel for this Python gives way to a later one."""
    wanted = {name: f"{name}=={floor}" for name, floor in floors().items()}
    while True:
        command = [pip, "install", "--no-compile", "--only-binary", ":all:", *wanted.values()]
        outcome = subprocess.run(command, capture_output=True, text=True)
        lacking = re.search(r"No matching distribution found for ([\w.-]+)==", outcome.stderr)
        if not (lacking and "==" in wanted.get(lacking[1], "")):
            assert outcome.returncode == 0, outcome.stderr[-1000:] + outcome.stdout[-1000:]
            return
        print(f"{wanted[lacking[1]]} cannot be had.")
        wanted[lacking[1]] = wanted[lacking[1]].replace("==", ">=")


def test_the_main_job_runs_on_the_lowest_versions(tmp_path, monkeypatch, browser):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment = tmp_path / "lowest"
    venv.create(environment, with_pip=True, symlinks=True)
    own = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    (own / "behind.pth").write_text("\n".join(site.getsitepackages()))
    pip, python, cas = (environment / "bin" / name for name in ("pip", "python", "cas"))
    install_lowest(pip)
    call(pip, "install", "--no-deps", "--ignore-installed", build_wheel(tmp_path))

    call(python, "-c", "from PIL import features; assert features.check('avif')")
    run_a_study_and_visit_every_page(environment, tmp_path, browser)
    monkeypatch.setenv("CAS_WORKSPACE", str(tmp_path / "workspace"))
    call(cas, "report", "shapes", "-o", tmp_path / "report.html")
    call(cas, "export", "shapes", "-o", tmp_path / "study.zip", "--thumbnails")
    call(cas, "import", tmp_path / "study.zip", "--study", "copy")
    assert call(cas, "rank", "copy", "--json") == call(cas, "rank", "shapes", "--json")
