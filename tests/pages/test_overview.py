from cas_core.jobs.runner import new_run
from pages.parts import activity
from tests.support.apps import said
from tests.support.studies import write_study


def test_the_demo_starts_once_and_the_first_ranking_replaces_the_wait(
    run_page, workspace, monkeypatch
):
    # The run is recorded as starting, and this test plays its part.
    monkeypatch.setattr(activity, "start_run", lambda found, *orders: new_run(found, orders))
    first, second = (run_page(workspace, "Overview") for _ in range(2))
    assert len(list(workspace.runs_path("demo").glob("*/run.json"))) == 1
    assert "first learner is being trained" in said(second, "finding")
    assert second.get("progress")

    write_study(workspace, "demo", classes=3, learners=3, waiting=3)
    assert "first learner is being trained" in said(first.run(), "finding")
    write_study(workspace, "demo", classes=3, learners=3, waiting=2)
    assert "the only learner ranked here" in said(first.run(), "finding")
    assert first.get("progress")
