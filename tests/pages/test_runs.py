import shutil

import pytest

from cas_core.runs.managing import delete_study
from cas_core.runs.runner import new_run, requests_of, start_run
from cas_core.settings.requests import RunRequest
from cas_core.study.files import write_record
from cas_core.study.progress import TaskProgress, runs_of
from tests.support.apps import press, said
from tests.support.images import write_shapes
from tests.support.runs import eventually
from tests.support.studies import write_study

CURVE = {"step": [1, 2, 3], "loss": [2, 1, 0.5]}


@pytest.fixture
def shapes(tmp_path):
    return write_shapes(tmp_path / "my shapes", classes=("bar", "dot"), per_class=5)


def record_run(workspace, state, **tasks):
    folder = new_run(workspace, [RunRequest(data="/secret/images", study="s")])
    changes = {"state": state, "learners": list(tasks)}
    write_record(folder.record_path, folder.record().model_copy(update=changes))
    for learner, progress in tasks.items():
        write_record(folder.progress_path(learner), progress)
    return folder


def test_the_form_gives_a_count_a_command_and_that_run(run_page, workspace, shapes, started):
    app = run_page(workspace, "Runs")
    app.text_input("new-data").set_value(str(shapes / "nowhere")).run()
    assert "There is no folder" in said(app)

    app.text_input("new-data").set_value(f'"{shapes}"').run()
    app.multiselect("new-target").set_value(["a", "b"])
    app.text_area("new-more").set_value("recipe.steps = 7").run()
    assert "Found 30 images of 2 classes" in said(app)
    assert "trains or measures 18 models" in said(app)
    assert workspace.study_names() == []
    for typo in (f"{shapes}x", str(shapes)):
        app.text_input("new-data").set_value(typo).run()
    command = app.code[0].value
    press(app, "Start")
    (request,) = requests_of(runs_of(workspace, "my shapes")[0].record)
    assert (request.command(), request.target, request.recipe) == (
        command,
        ("a", "b"),
        {"steps": 7},
    )
    assert "is starting" in said(app)


def test_checkpoints_are_offered_too(run_page, workspace, shapes, tmp_path, started):
    app = run_page(workspace, "Runs")
    app.text_input("new-data").set_value(str(shapes))
    app.button_group("new-kind").set_value("Add checkpoints").run()
    app.multiselect("new-trained-on").set_value(["a", "b"])
    app.text_area("new-checkpoint").set_value(f"{tmp_path}/best.pt\n\n").run()
    assert "There is no checkpoint" in said(app)
    (tmp_path / "best.pt").touch()
    press(app.run(), "Start")
    (request,) = requests_of(runs_of(workspace, "my shapes")[0].record)
    assert (request.verb, request.trained_on) == ("add-model", ("a", "b"))
    assert request.checkpoint == (f"{tmp_path}/best.pt",)


def test_a_dead_run_is_shown_as_dead_and_resumes(run_page, workspace, started):
    record_run(workspace, "running", one=TaskProgress(share=1), two=TaskProgress(share=0.5))
    app = run_page(workspace, "Runs")
    assert "died with 1 of 2 models done" in said(app)
    press(app, "Resume")
    again, dead = runs_of(workspace, "s")
    assert again.record.requests == dead.record.requests and again.record.resumes


def test_a_run_that_would_train_new_models_offers_the_choice_on_every_page(
    run_page, workspace, started
):
    write_study(workspace, "s", classes=3, learners=2, waiting=1, widths=(8, 8), k_max=8)
    run = record_run(workspace, "failed")
    changes = {"needs_consent": True, "message": "The images have changed."}
    write_record(run.record_path, run.record().model_copy(update=changes))
    app = run_page(workspace, "Drift", study="s", k=4)
    assert "1 of 2 models is unfinished, and no run is at work. The images have" in said(app)
    press(app, "Train the new models")
    assert [each.record.resumes for each in runs_of(workspace, "s")] == [False, False]


def test_a_double_click_starts_one_run(workspace, started):
    request = RunRequest(data="images", study="s")
    first = start_run(workspace, request)
    assert start_run(workspace, request) == first != start_run(workspace, request.replace(k=9))
    first.cancel()
    assert start_run(workspace, request) != first


def test_a_moved_assessed_domain_is_named_and_located(run_page, workspace, tmp_path):
    study = write_study(workspace, "s", classes=2, learners=1, assessed="night", pictures=True)
    data, night = study.catalog_records()
    workspace.set_image_root("s", night.key, tmp_path / "gone")
    app = run_page(workspace, "Runs", view="Studies")
    assert "Those of night are not found" in said(app)
    app.text_input[0].set_value(str(workspace.image_root("s", data.key)))
    press(app, "Use this folder")
    assert "They are in place" in said(app)


@pytest.mark.acceptance
def test_a_study_that_could_not_be_made_is_no_dead_end(visit, served):
    run = record_run(served, "failed")
    try:
        visitor = visit("", study="s")
        assert "could not be made" in visitor.finding
        assert "Train a pool" in visitor.follow("Set up another run").finding
        assert visit("", study="s").follow("Back to the other studies").sidebar
    finally:
        shutil.rmtree(run.path.parent)


def test_a_failure_shows_its_log_but_not_to_who_may_only_read(run_page, workspace, monkeypatch):
    failed = TaskProgress(share=1, failure="No /secret/file.", log="Traceback in /secret/code")
    record_run(workspace, "done", one=failed, two=TaskProgress(share=1, history=CURVE))
    write_study(workspace, "s", learners=1)
    app = run_page(workspace, "Runs")
    assert "one failed. No /secret/file." in said(app)
    assert "Traceback in /secret/code" in [code.value for code in app.code]
    assert [button.label for button in app.button] == ["Retry"]

    monkeypatch.setenv("CAS_READ_ONLY", "1")
    for view in ("Progress", "New run", "Studies"):
        app = run_page(workspace, "Runs", view=view)
        assert "secret" not in said(app)
        assert not [*app.button, *app.text_input, *app.code]


def test_a_study_is_renamed_and_deleted_only_by_its_name(run_page, workspace):
    write_study(workspace, "old", learners=1)
    app = run_page(workspace, "Runs", view="Studies")
    app.text_input[1].set_value("../new")
    press(app, "Rename")
    assert "Bad study name" in said(app)
    app.text_input[1].set_value("new")
    press(app, "Rename")
    press(app, "Delete")
    assert workspace.study_names() == ["new"]
    app.text_input[2].set_value("new")
    press(app, "Delete")
    assert workspace.study_names() == []


def test_the_suggested_name_is_one_that_is_accepted(run_page, workspace, shapes, started):
    app = run_page(workspace, "Runs")
    app.text_input("new-data").set_value(str(shapes.rename(shapes.with_name("R&D (2)")))).run()
    press(app, "Start")
    assert len(runs_of(workspace, "RD 2")) == 1


@pytest.mark.acceptance
def test_a_run_stays_chosen_while_it_and_others_change_state(visit, served):
    other, watched = (record_run(served, "running", one=TaskProgress(share=0.5)) for _ in "ab")
    try:
        with watched.heartbeat():
            with other.heartbeat():
                user = visit("Runs", view="Progress", run=watched.id)
                assert "is running" in user.finding
            user.page.locator(".st-key-bound-run input").click()
            assert user.page.get_by_role("option", name="s · ").count() >= 2
            user.page.keyboard.press("Escape")
        user.page.get_by_role("button", name="Resume").wait_for()
        assert watched.id in user.settle().page.url
        user.page.locator(".st-key-bound-run input").click()
        user.page.get_by_role("option", name=f"· {other.id[-4:]}").click()
        assert other.id in user.settle().page.url
    finally:
        other.discard()
        watched.discard()


@pytest.mark.acceptance
def test_models_and_a_domain_are_deleted_in_a_browser(visit, served):
    study = write_study(served, "pruned", classes=3, learners=4, waiting=2, assessed="night")
    user = visit("Runs", view="Studies", study="pruned")
    user.page.get_by_text("All that are not trained (2)").click()
    user.settle().press("Delete for good")
    assert [each.training_path.exists() for each in study.learners()] == [True, True]
    kept, gone = (each.id for each in study.learners())
    for box, option in (("Models", gone), ("Assessed domains", "night")):
        user.page.get_by_role("combobox", name=box).click()
        user.page.get_by_role("option", name=option).click()
        user.page.keyboard.press("Escape")
        assert "for good" in user.settle().text
        user.press("Delete for good")
    assert [each.id for each in study.learners()] == [kept]
    assert [each.role for each in study.catalog_records()] == ["data"]
    user.page.get_by_placeholder("Type its name to confirm").fill("pruned")
    user.page.get_by_role("button", name="Delete", exact=True).dblclick()
    eventually(lambda: not study.exists())
    assert "pruned" not in user.settle().text + user.page.url


@pytest.mark.acceptance
def test_a_run_started_in_a_browser_outlives_it_and_is_cancelled_from_another(
    visit, served, shapes
):
    visitor = visit("Runs", view="New run")
    page = visitor.page
    page.get_by_text("More settings").click()
    page.get_by_role("textbox", name="as TOML").fill(
        'backbone = "convnet"\nrecipe = {steps = 1000, pretrain_steps = 2, batch_size = 2}'
    )
    page.get_by_role("textbox", name="Images").fill(str(shapes))
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Start").click()
    try:
        eventually(lambda: runs_of(served, "my shapes"))
        page.goto("about:blank")
        eventually(lambda: any(t.history for t in runs_of(served, "my shapes")[0].tasks.values()))
        visitor.open(visitor.requests[0].partition("?")[0])
        assert "my shapes is running: 0 of 1 model done" in visitor.finding
        visitor.plot("loss-curves").locator(".legendtext", has_text="convnet-erm").wait_for()
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Resume").wait_for()
        assert "was cancelled" in visitor.finding
    finally:
        for run in runs_of(served, "my shapes"):
            run.folder.cancel()
        eventually(lambda: not any(run.active for run in runs_of(served, "my shapes")))
        delete_study(served, "my shapes")


def test_a_failed_runs_banner_is_dismissed_for_good(run_page, workspace):
    write_study(workspace, "s", classes=3, learners=1, widths=(8, 8), k_max=8)
    run = record_run(workspace, "failed")
    write_record(run.record_path, run.record().model_copy(update={"message": "No images."}))
    app = run_page(workspace, "Data")
    assert "The last run failed. No images." in said(app)
    press(app, "Dismiss")
    assert "last run failed" not in said(run_page(workspace, "Data"))
