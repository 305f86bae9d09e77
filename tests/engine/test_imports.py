import subprocess
import sys
from contextlib import nullcontext

import pytest

import cas_core
from cas_core.workers import WorkerProcess
from tests.support.images import write_shapes
from tests.support.runs import tiny_request

pytestmark = pytest.mark.acceptance

UNWANTED = {"plotly", "pyvis", "streamlit", "grakel", "ot", "sklearn"}
# import-linter sees neither a package's own `__init__` nor what is imported by name.
EVERY_MODULE = """
import importlib, pkgutil, sys

import cas_core.engine

for module in pkgutil.walk_packages(cas_core.engine.__path__, "cas_core.engine."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


def test_a_worker_imports_nothing_that_draws_or_compares():
    done = subprocess.run([sys.executable, "-c", EVERY_MODULE], capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert {"cas_core.engine.tasks", "cas_core.engine.training.cirl"} <= loaded, done.stderr
    assert not loaded & UNWANTED


def test_nor_does_it_while_it_trains_and_extracts(workspace, tmp_path, monkeypatch):
    request = tiny_request(write_shapes(tmp_path / "images", classes=("bar", "dot"), per_class=5))
    with WorkerProcess() as worker:
        monkeypatch.setattr("cas_core.workers.WorkerProcess", lambda: nullcontext(worker))
        cas_core.run(**request.model_dump(exclude_defaults=True))
        loaded = worker.submit(eval, "set(__import__('sys').modules)").result()
    assert "cas_core.engine.extraction.effects" in loaded
    assert not loaded & UNWANTED
