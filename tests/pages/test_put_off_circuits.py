"""Pages have the circuits measured that an assessment put off, and no others."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from time import sleep

import pytest

from cas_core.runs.runner import PLANNERS, Cancelled, Runner, requests_of
from cas_core.settings.requests import CircuitsRequest
from cas_core.study.progress import runs_of
from cas_core.study.reader import read_study
from pages.parts.put_off import start_next
from pages.parts.selection import select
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
    assert "are being measured" in said(page("Tune"))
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


def test_idle_time_measures_those_in_view_and_then_the_rest(page, workspace):
    chosen, measured = select(read_study(workspace, "s"), {"domain": "new"}), []
    for _ in range(3):
        start_next(chosen)
        start_next(chosen)
        for run in waiting(workspace):
            measured.append(requests_of(run.record)[0].domain)
            Runner(workspace, run.folder).run()
    assert measured == [("a", "b", "new"), ("c",)]


def test_a_users_command_comes_before_a_pages_run(page, workspace, cas, monkeypatch):
    page("Drift")
    (run,) = waiting(workspace)
    at_work = Event()

    def plan_for_ever(workspace, request, report):
        while True:
            report("Planning")
            at_work.set()
            sleep(0.01)

    monkeypatch.setitem(PLANNERS, CircuitsRequest, plan_for_ever)
    with ThreadPoolExecutor(1) as thread:
        background = thread.submit(Runner(workspace, run.folder).run)
        assert at_work.wait(30)
        status = cas("mend", "s").status
        gave_way = run.folder.has_given_way()
        run.folder.cancel()
    assert (status, gave_way) == (0, True) and isinstance(background.exception(), Cancelled)
    assert "are being measured" in said(page("Drift"))
    assert [each.folder != run.folder for each in waiting(workspace)] == [True]
