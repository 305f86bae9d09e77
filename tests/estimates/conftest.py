import shutil

import pytest

from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.support.studies import NEW_DOMAIN, write_study


@pytest.fixture(scope="session")
def planted_workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("planted"))
    write_study(workspace, **NEW_DOMAIN)
    return workspace


@pytest.fixture
def now(planted_workspace, workspace):
    """`now()` gives this test's own copy of the planted study as it is now, and its first model."""
    shutil.copytree(planted_workspace.path, workspace.path)

    def read():
        study = read_study(workspace, "planted")
        return study, study.folds[0].learners[0]

    return read
