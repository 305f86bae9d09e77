"""The whole GPU command, shrunken, on a CPU, with no packages but what the bundle assumes."""

import json
import platform
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

from experiments import bundle, on_gpu

pytestmark = pytest.mark.acceptance


def bare_python(folder):
    """Return a Python that has only the assumed packages and their dependencies, as links."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    due, linked = [Requirement(name) for name in bundle.ASSUMED], set()
    while due:
        wanted = due.pop()
        if str(wanted) in linked:
            continue
        linked.add(str(wanted))
        package = distribution(wanted.name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
        for needed in map(Requirement, package.requires or ()):
            extras = ("", *wanted.extras)
            if not needed.marker or any(needed.marker.evaluate({"extra": x}) for x in extras):
                due.append(needed)
    return folder / "bin" / "python"


def test_the_whole_queue_runs_from_the_bundle_alone(pacs, tmp_path):
    version = platform.python_version()
    bundle.main([str(pacs), f"--to={tmp_path / 'bundle'}", "--per-class=8", f"--python={version}"])
    python, out = bare_python(tmp_path / "python"), tmp_path / "out"
    environment = {"PATH": "/usr/bin:/bin", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    for variable in ("HOME", "HF_HOME", "TMPDIR"):
        (tmp_path / variable).mkdir()
        environment[variable] = str(tmp_path / variable)
    for lacking in ("diskcache", "plotly", "streamlit", "pillow_heif"):
        tried = subprocess.run([python, "-I", "-c", f"import {lacking}"], capture_output=True)
        assert b"ModuleNotFoundError" in tried.stderr

    def run():
        flags = ["--small", "--workers=1", "--minutes=9", f"--bundle={tmp_path / 'bundle'}"]
        command = [python, "-m", "experiments.on_gpu", *flags, f"--out={out}"]
        assert subprocess.call(command, cwd=on_gpu.ROOT, env=environment) == 0
        return (out / "log.txt").read_text()

    log = run()
    assert (out / "finished.txt").read_text().split() == ["tests", "speed", "cirl", "cas"]
    speed = json.loads((out / "speed.json").read_text())
    assert speed["references"]["weights"].startswith("random")
    assert speed["references"]["images_per_second_with_decoding"] > 0
    assert speed["extraction"] and speed["pool_seconds"] > 0
    models = pd.read_csv(out / "papers.csv")
    assert models["paper"].value_counts().to_dict() == {"cas": 12, "cirl": 4}
    assert models["accuracy"].between(0, 1).all()
    assert models.query("paper == 'cas'")["cas"].between(-1, 1).all()
    for words in ("not the originals", "CIRL on sketch", "ρ for CAS:", "ρ for source accuracy:"):
        assert words in log
    assert "status" not in run().removeprefix(log)  # no step runs twice
