import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from cas_core.runs.runner import Runner, new_run
from cas_core.study.workspace import Workspace
from tests.support.images import write_shapes
from tests.support.runs import tiny_request


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """Its images are shared: leave them as they are."""
    folder = tmp_path_factory.mktemp("shapes")
    return tiny_request(write_shapes(folder, classes=("bar", "dot"), per_class=5))


@pytest.fixture(scope="session")
def undisturbed(tiny_run, tmp_path_factory):
    """The workspace that `tiny_run` leaves when nothing goes wrong."""
    workspace = Workspace(tmp_path_factory.mktemp("undisturbed"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cas_core.workers.WorkerProcess", lambda: ThreadPoolExecutor(1))
        assert not Runner(workspace, new_run(workspace, [tiny_run])).run().failures
    return workspace


@pytest.fixture
def finished(undisturbed, workspace):
    """The folder of the finished study `s`, in this test's own workspace."""
    shutil.copytree(undisturbed.path, workspace.path)
    return workspace.study("s")


@pytest.fixture
def give(cas, workers_in_process):
    """Type a request's command."""
    return lambda tiny_run: cas(*shlex.split(tiny_run.command())[1:])
