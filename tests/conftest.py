import gc
import json
import os
import shutil
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from filelock import FileLock

from cas_core import workers as warm  # noqa: F401  (before a test patches what it imports)
from cas_core.cli.main import main
from cas_core.runs.runner import Runner, new_run
from cas_core.settings.plugins import forget_plugins
from cas_core.settings.requests import DemoRequest
from cas_core.study.workspace import Workspace

# No test fetches SigLIP: those of names bring a stand-in.
os.environ.setdefault("CAS_CONCEPT_NAMES", "0")


# No test downloads the real references unless it names them.
os.environ.setdefault("CAS_REFERENCES", "none")


@pytest.fixture(scope="session", autouse=True)
def _without_needless_waits():
    """No test cuts the power, and no imported module becomes garbage."""
    gc.freeze()
    gc.set_threshold(50_000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="session")
def pacs():
    if not (path := os.environ.get("CAS_TEST_PACS")):
        pytest.skip("CAS_TEST_PACS is not set")
    return Path(path).resolve()


@pytest.fixture(scope="session")
def browser():
    from tests.support.browser import chromium  # a GPU machine has no Playwright

    with chromium() as running:
        yield running


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("CAS_WORKSPACE", str(tmp_path / "workspace"))
    return Workspace.find()


@pytest.fixture(scope="session")
def demo_workspace(tmp_path_factory):
    """The shrunken demo, as the study `demo`. Copy it before changing it."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    # CAS_TEST_DEMO may name a workspace from `cas demo --small`, which saves building it.
    built = Workspace.find(os.environ.get("CAS_TEST_DEMO") or shared / "built-demo")
    with FileLock(shared / "built-demo.lock"):
        if not built.study("demo").exists():
            status = Runner(built, new_run(built, [DemoRequest(small=True)])).run()
            assert [task.failure for task in status.tasks.values() if task.failure] == []
    copy = Workspace.find(tmp_path_factory.mktemp("demo"))
    shutil.copytree(built.path, copy.path, dirs_exist_ok=True)
    return copy


@pytest.fixture
def workers_in_process(monkeypatch):
    """Run tasks in a thread of this process, which saves a new worker's import of torch."""
    monkeypatch.setattr("cas_core.workers.WorkerProcess", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr("cas_core.workers._process", cache(lambda: ThreadPoolExecutor(1)))


@pytest.fixture
def cas(workspace, capsys):
    """Run the command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def mistake(self):
        """The one line that a user's mistake ends in."""
        assert (self.status, self.out) == (2, ""), self
        assert "Traceback" not in self.err
        (line,) = (line for line in self.err.splitlines() if line.startswith("Error: "))
        assert self.err.endswith(line + "\n")
        return line


@pytest.fixture
def plugin(tmp_path):
    """Write a plug-in's file. Whatever a test registers or admits is forgotten after it."""

    def write(text, name="mine.py"):
        (tmp_path / name).write_text(textwrap.dedent(text))
        return tmp_path / name

    yield write
    forget_plugins()
