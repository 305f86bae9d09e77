import re

import pytest

from cas_core.estimates.class_report import class_report
from cas_core.estimates.labels import draw_sample, give_label, given_labels
from cas_core.estimates.references import files_of
from cas_core.study.reader import read_study
from pages.parts import labelling
from tests.support.apps import press, said
from tests.support.studies import NEW_DOMAIN, true_classes, write_study


@pytest.fixture
def study(workspace, monkeypatch, asked_runs):
    monkeypatch.setattr(labelling, "_PAUSE_SECONDS", 0)
    write_study(workspace, **NEW_DOMAIN | {"learners": 1, "each": 20}, pictures=True)
    return read_study(workspace, "planted")


def asked(app):
    """The id of the image that waits for a label."""
    return int(next(x.key for x in app.button if str(x.key).startswith("give-")).split("-")[1])


def stored(workspace):
    study = read_study(workspace, "planted")
    return given_labels(study, study.learners[0], "camera")


def test_the_button_makes_the_model_that_was_previewed(run_page, workspace, study):
    app = run_page(workspace, "Repair", domain="sketch")
    preview = re.findall(r"\d+%", said(app, "finding"))
    assert preview[0] == f"{study.learners[0].accuracy('sketch'):.0%}"
    assert len(read_study(workspace, "planted").learners) == 1

    press(app, "Make the repaired model")
    study = read_study(workspace, "planted")
    (made,) = (x for x in study.learners if x.record.repaired)
    assert said(app, "finding").startswith("The repair ")
    assert re.findall(r"\d+%", said(app, "finding")) == preview
    assert preview[-1] == f"{class_report(study, made, 'sketch').accuracy:.0%}"

    made.folder.weights_path.unlink()  # no worker can load them
    for page in ("Overview", "Mistakes"):  # which now open on it
        assert preview[-1] in said(run_page(workspace, page, domain="sketch"), "(finding|note)")
    for page in ("Drift", "Circuits", "Ranking", "Evidence", "Tune"):
        assert said(run_page(workspace, page, learner=made.id, domain="sketch"), "finding"), page


def test_labels_can_be_undone_and_removed_after_a_restart(run_page, workspace, study):
    app = run_page(workspace, "Repair")
    press(app, "Label 30 images")
    assert "30 images to go" in said(app)
    first = asked(app)
    press(app, "horse")
    second = asked(app)
    press(app, "None of these")
    assert stored(workspace).names == {first: "horse", second: None}

    app = run_page(workspace, "Repair")  # a new session, which knows only what the study holds
    assert "28 images to go" in said(app)
    press(app, "Undo")
    assert (asked(app), stored(workspace).names) == (second, {first: "horse"})
    app.session_state[labelling._REOPENED] = first  # as a click on the table's row does
    press(app.run(), "Remove this label")
    assert stored(workspace).names == {}
    press(run_page(workspace, "Repair"), "Undo")
    assert stored(workspace).names == {first: "horse"}


def test_only_the_whole_sample_makes_a_measurement(run_page, workspace, study):
    app = run_page(workspace, "Repair")
    assert re.search(r"by [+−]\d+ to \+\d+ points", said(app, "finding"))
    press(app, "Label 30 images")
    model = study.learners[0]
    rows = files_of(study, model, "camera")
    truth = dict(zip(rows["id"], true_classes(rows), strict=True))
    *most, last = stored(workspace).pending
    for image in most:
        give_label(study, model, "camera", image, model.classes[truth[image]])
    assert "1 image to go" in said(app.run()) and "That range is estimated" in said(app)
    press(app, model.classes[truth[last]])
    assert "Measured on a sample of 30 labelled images" in said(app)
    before = re.search(r"from (\d+%)", said(app, "finding"))[1]
    assert f"Accuracy {before} (" in said(run_page(workspace, "Mistakes", maps=0))


def test_the_labeller_passes_over_a_missing_file(run_page, workspace, study):
    model = study.learners[0]
    paths = draw_sample(study, model, "camera", 5, class_report(study, model, "camera").doubt)
    for path in paths[:2]:
        (workspace.path / "pictures" / "planted" / path).unlink()
    assert asked(run_page(workspace, "Repair")) == paths.index[2]


def test_read_only_takes_no_label_and_makes_no_model(run_page, workspace, study, monkeypatch):
    monkeypatch.setenv("CAS_READ_ONLY", "1")
    app = run_page(workspace, "Repair")
    assert "A repair would" in said(app, "finding")
    assert not (app.button or app.get("file_uploader"))
