from cas_core.runs.runner import new_run, requests_of
from cas_core.settings.requests import AssessRequest
from cas_core.study.files import write_record
from cas_core.study.progress import runs_of
from tests.support.apps import press, said
from tests.support.studies import write_study


def test_a_folder_named_like_a_source_is_assessed_under_another_name(
    run_page, workspace, tmp_path, started
):
    write_study(workspace, domains=("a", "b", "c"), targets=("c",), learners=1)
    app = run_page(workspace, "Evidence", view="New domain")
    assert "There is no folder" in said(app.text_input[0].set_value(str(tmp_path / "a")).run())
    (tmp_path / "a").mkdir()
    assert "is empty" in said(app.run())
    (tmp_path / "a" / "1.png").touch()
    assert "already has a domain 'a'" in said(app.run())
    assert "Assess it" not in [button.label for button in app.button]
    press(app.text_input[1].set_value("a in May").run(), "Assess it")
    (request,) = requests_of(runs_of(workspace, "planted")[0].record)
    assert request.domain == "a in May"


def test_a_failed_runs_banner_is_dismissed_for_good(run_page, workspace):
    write_study(workspace, learners=1)
    run = new_run(workspace, [AssessRequest(study="planted", folder="/empty")])
    failed = {"state": "failed", "message": "It holds no images."}
    write_record(run.record_path, run.record().model_copy(update=failed))
    app = run_page(workspace, "Data")
    assert "The last run failed. It holds no images." in said(app)
    press(app, "Dismiss")
    assert "last run failed" not in said(run_page(workspace, "Data"))
