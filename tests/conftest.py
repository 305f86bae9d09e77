import os
import shutil
from pathlib import Path

import pytest

from cas_core.jobs.runner import Runner, new_run
from cas_core.spec.orders import DemoOrder
from cas_core.store.workspace import Workspace


@pytest.fixture(scope="session")
def pacs():
    if not (path := os.environ.get("CAS_TEST_PACS")):
        pytest.skip("CAS_TEST_PACS is not set")
    return Path(path).resolve()


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("CAS_WORKSPACE", str(tmp_path / "workspace"))
    return Workspace.find()


@pytest.fixture(scope="session")
def demo_workspace(tmp_path_factory):
    """The one shrunken demo, as the study `demo`. Copy it before changing it."""
    found = Workspace.find(tmp_path_factory.mktemp("demo"))
    if built := os.environ.get("CAS_TEST_DEMO"):  # a workspace from `cas demo --small`
        shutil.copytree(built, found.path, dirs_exist_ok=True)
        return found
    status = Runner(found, new_run(found, [DemoOrder(small=True)])).run()
    assert [task.failure for task in status.tasks.values() if task.failure] == []
    return found
