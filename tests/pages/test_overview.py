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
    assert "the only model with a score" in said(first.run(), "finding")
    assert first.get("progress")


def test_the_briefing_offers_the_folds_that_it_lacks(run_page, workspace, monkeypatch):
    started = []
    monkeypatch.setattr(activity, "start_run", lambda _, order: started.append(order.command()))
    write_study(workspace, classes=3, domains="abc", learners=2, widths=(64, 64), pictures=True)
    app = run_page(workspace, "Overview")
    assert said(app, "finding").startswith("The best so far is")
    for label in ("Train on all domains", "Hold each one out"):
        next(button for button in app.button if button.label == label).click().run()
    assert started == [
        "cas extend planted --target none",
        "cas extend planted --target a --target b",
    ]
