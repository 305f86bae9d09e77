import os
from pathlib import Path

import pytest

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
