import re

import pytest

from cas_core.estimates.labels import give_label
from cas_core.estimates.mistakes import files_of
from cas_core.study.labels import read_labels
from cas_core.study.reader import read_study
from pages.parts import labelling
from pages.parts.links import page_files
from tests.support.apps import press, said
from tests.support.studies import NEW_DOMAIN, true_classes, write_study


@pytest.fixture
def study(workspace, monkeypatch, started):
    monkeypatch.setattr(labelling, "_PAUSE_SECONDS", 0)
    write_study(workspace, **NEW_DOMAIN, pictures=True)
    return read_study(workspace, "planted")


def asked(app):
    """The id of the image that waits for a label."""
    return int(next(x.key for x in app.button if str(x.key).startswith("give-")).split("-")[1])


def label(study, count, random):
    """The first images of the fixed draw get their true classes."""
    model = study.learner("resnet18-erm")
    rows = files_of(study, model, "camera").sort_values("id").head(count)
    for image, true in zip(rows["id"], true_classes(rows), strict=True):
        give_label(study, "camera", image, model.classes[true], random)


def test_the_button_makes_the_model_that_was_previewed(run_page, workspace, study, monkeypatch):
    monkeypatch.setattr("pages.parts.repair.circuits_of", lambda *_: None)
    app = run_page(workspace, "Repair", domain="sketch")
    preview = re.findall(r"\d+%", said(app, "finding"))
    assert re.search(r"Measured on \d+ images that the repair does not use", said(app))
    assert len(read_study(workspace, "planted").learners) == 2

    press(app, "Make the repaired model")
    (made,) = (x for x in read_study(workspace, "planted").learners if x.record.repaired)
    assert said(app, "finding").startswith("The repair ")
    assert re.findall(r"\d+%", said(app, "finding")) == preview
    assert preview[-1] == f"{made.accuracy('sketch'):.0%}"

    made.folder.weights_path.unlink()  # no worker can load them
    for page in page_files().keys() - {"Runs", "Repair"}:
        app = run_page(workspace, page, learner=made.id)
        assert said(app, "finding"), page
        # The overview is about the model to take, whichever is chosen.
        assert ("It has seen sketch" in said(app, "notice")) == (page != "Overview"), page


def test_a_label_by_one_click_can_be_undone_or_skipped(run_page, workspace, study):
    app = run_page(workspace, "Repair", domain="camera")
    first = asked(app)
    press(app, "horse")
    given = read_labels(study.folder, "camera")
    assert {image: (x.name, x.random) for image, x in given.items()} == {first: ("horse", False)}
    second = asked(app)
    press(app, "Undo")
    assert (asked(app), read_labels(study.folder, "camera")) == (first, {})
    press(app, "Skip")
    assert asked(app) == second != first


def test_only_a_random_sample_makes_a_measurement(run_page, workspace, study):
    label(study, 30, random=False)
    app = run_page(workspace, "Repair", domain="camera", view="Random sample")
    assert "estimated accuracy" in said(app, "finding")
    assert "flatters a repair" in said(app)
    assert "Skip" not in [button.label for button in app.button]

    label(study, 19, random=True)
    assert "After 1 more label," in said(app.run())
    press(app, "dog")
    assert "Measured on 20 images that the repair does not use" in said(app)
    mistakes = run_page(workspace, "Mistakes", domain="camera", maps=0)
    assert "measured on a random sample of 20 images" in said(mistakes)


def test_a_tiny_domain_is_measured_once_it_is_all_labelled(run_page, workspace):
    write_study(workspace, **NEW_DOMAIN | {"each": 2}, pictures=True)
    label(read_study(workspace, "planted"), 9, random=True)
    app = run_page(workspace, "Repair", domain="camera", view="Random sample")
    assert "After 1 more label," in said(app)
    press(app, "dog")
    assert "By 10 labels" in said(app)


def test_read_only_takes_no_label_and_makes_no_model(run_page, workspace, study, monkeypatch):
    monkeypatch.setenv("CAS_READ_ONLY", "1")
    app = run_page(workspace, "Repair", domain="camera")
    assert "A repair would" in said(app, "finding")
    assert not (app.button or app.get("file_uploader"))
