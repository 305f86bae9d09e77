from pages.parts.shell import activity
from tests.support.apps import said
from tests.support.studies import write_study


def test_the_briefing_offers_the_folds_that_it_lacks(run_page, workspace, monkeypatch):
    started = []
    monkeypatch.setattr(activity, "start_run", lambda _, request: started.append(request.command()))
    write_study(workspace, classes=3, domains="abc", learners=2, widths=(64, 64), pictures=True)
    app = run_page(workspace, "Overview")
    assert said(app, "finding").startswith("The best so far is")
    for label in ("Train on all domains", "Hold each one out"):
        next(button for button in app.button if button.label == label).click().run()
    assert started == [
        "cas extend planted --target none",
        "cas extend planted --target a --target b",
    ]
