"""Pages have the circuits measured that an assessment put off, and no others."""

import shutil

import pytest

from cas_core.runs.runner import Cancelled, Runner, requests_of
from cas_core.study.progress import runs_of
from tests.runs.test_put_off_circuits import answered  # noqa: F401
from tests.support.apps import figure, press, said


@pytest.fixture
def page(answered, workspace, run_page, started, workers_in_process, monkeypatch):  # noqa: F811
    shutil.copytree(answered / "workspace", workspace.path)
    return lambda name, **params: run_page(workspace, name, study="s", k=2, **params)


def waiting(workspace):
    return [run for run in runs_of(workspace, "s") if run.active]


def test_only_a_page_of_circuits_starts_their_run(page, workspace):
    for name in ("Overview", "Mistakes", "Repair", "Attention"):
        app = page(name)
        assert said(app, "finding") and "unfinished" not in said(app), name
    assert not waiting(workspace)

    app = page("Drift")
    assert "are being measured" in said(app) and figure(app, "response")
    assert "still to be measured" in said(page("Tune"))
    (run,) = waiting(workspace)
    assert requests_of(run.record)[0].domain == ("a", "b", "new")
    Runner(workspace, run.folder).run()
    app = page("Drift")
    assert figure(app, "similarity") and "by themselves" not in said(app)
    assert not waiting(workspace)


def test_a_cancelled_run_is_only_offered_and_read_only_starts_none(page, workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("CAS_READ_ONLY", "1")
        assert "have not been measured yet" in said(page("Tune"))
    assert not waiting(workspace)

    page("Circuits", show="Two circuits")
    (run,) = waiting(workspace)
    run.folder.cancel()
    with pytest.raises(Cancelled):
        Runner(workspace, run.folder).run()
    app = page("Circuits", show="Two circuits")
    assert not waiting(workspace)
    press(app, "Measure the circuits")
    assert waiting(workspace)
