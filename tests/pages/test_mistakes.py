import re
import shutil

import numpy as np
import pytest

from cas_core.estimates.mistakes import mistakes_of
from cas_core.ranking.choice import choose_model
from cas_core.study.reader import read_study
from tests.support.apps import figure, follow, html_of, links, press, said, table
from tests.support.studies import NEW_DOMAIN, write_study


def cards(app):
    """The hint and the doubt of each image on the page."""
    return re.findall(r'<figure title="([^"]*)".*?--doubt:(\d+)%', html_of(app), re.DOTALL)


def test_a_measured_cell_and_its_images(run_page, camera):
    found = choose_model(read_study(camera, "planted"), "sketch").learner.predictions("sketch")
    count = ((found.labels == 3) & (found.logits.argmax(axis=1) == 4)).sum()
    for order, falling in (("most", True), ("least", False)):
        app = run_page(camera, "Mistakes", domain="sketch", cls="guitar", sort=order)
        assert f"takes {count} of 40 images of guitar for horse" in said(app, "finding")
        assert "measured on 200 images" in said(app)
        hints, doubts = zip(*cards(app), strict=True)
        assert len(hints) == min(count, 16)
        assert all("Labelled guitar. Predicted horse" in hint for hint in hints)
        assert list(doubts) == sorted(doubts, key=int, reverse=falling)


@pytest.mark.parametrize("link", [{"domain": "camera"}, {"domain": "sketch", "basis": "Estimated"}])
def test_an_estimate_says_so_everywhere(run_page, camera, link):
    app = run_page(camera, "Mistakes", **link)
    assert "an estimated" in said(app, "finding")
    assert "Confusion, estimated" in said(app, "heading")
    assert "measured" not in said(app)
    assert figure(app, "confusion")["layout"]["yaxis"]["title"]["text"] == "Likely class"
    assert {hint.split()[1] for hint, _ in cards(app)} == {"Likely"}


def test_two_models_are_compared(run_page, camera):
    models = read_study(camera, "planted").folds[0].learners
    ids = {"learner": models[0].id, "versus": models[1].id}
    app = run_page(camera, "Mistakes", domain="sketch", view="Compare models", **ids)
    answers = [each.predictions("sketch") for each in models]
    first, second = (each.logits.argmax(axis=1) != each.labels for each in answers)
    assert all(f"{1 - wrong.mean():.0%}" in said(app, "say") for wrong in (first, second))
    assert any("other: " in hint for hint, _ in cards(app))
    counts = [int(x.rpartition(" ")[2]) for x in app.button_group(key="bound-wrong").options]
    assert counts == [(first & ~second).sum(), (second & ~first).sum(), (first & second).sum()]


def test_many_classes_open_on_those_that_are_confused(run_page, workspace):
    shape = {"domains": "abc", "learners": 1, "each": 20, "widths": (8, 8), "k_max": 8}
    write_study(workspace, classes=70, **shape)
    cell = {"cls": "class 059", "other": "class 058"}
    app = run_page(workspace, "Mistakes", domain="none", k=4, **cell)
    shown = figure(app, "confusion")["data"][0]["y"]
    assert len(shown) == 10
    assert {"class 003", "class 004", "class 058", "class 059"} <= set(shown)
    assert np.all(np.diff(table(app, "classes")["recall"]) >= 0)
    app.toggle(key="bound-all").set_value(True).run()
    cells, *_, dots = figure(app, "confusion")["data"]
    assert len(cells["y"]) == 70
    assert (dots["y"][0], dots["x"][0]) == ("class 003", "class 004")


def test_missing_features_are_offered_as_a_run(run_page, workspace, asked_runs):
    write_study(workspace, **NEW_DOMAIN | {"features": False, "each": 4}, pictures=True)
    for page in ("Overview", "Mistakes", "Repair"):
        press(run_page(workspace, page, domain="camera", maps=0), "Measure it")
    assert [each.judge for each in asked_runs] == ["camera"] * 3


def test_two_missing_files_hide_only_their_own_pictures(run_page, workspace):
    write_study(workspace, **NEW_DOMAIN | {"weights": False, "each": 20}, pictures=True)
    study = read_study(workspace, "planted")
    found = mistakes_of(study, choose_model(study, "camera").learner, "camera")
    for path in found.files["path"].iloc[found.by_doubt()[:2]]:
        (workspace.path / "pictures" / "planted" / path).unlink()
    app = run_page(workspace, "Mistakes", show="all")
    pictures = re.findall(r'<img src="([^"]*)"', html_of(app))
    assert len(pictures) == 16 and pictures[0] == pictures[1] and len(set(pictures)) == 15
    assert "Say where they are" not in links(app)


def test_the_link_for_a_moved_assessed_domain_brings_its_pictures_back(
    run_page, workspace, tmp_path
):
    write_study(workspace, **NEW_DOMAIN | {"weights": False, "each": 8}, pictures=True)
    key = read_study(workspace, "planted").assessed["camera"].key
    (moved := tmp_path / "moved").mkdir()
    shutil.move(workspace.image_root("planted", key) / "3", moved / "3")
    workspace.set_image_root("planted", key, tmp_path / "gone")
    app = run_page(workspace, "Mistakes", show="all")
    assert not cards(app)
    follow(app, "Say where they are", "Runs").text_input[0].set_value(str(moved))
    press(app, "Use this folder")
    assert len(cards(run_page(workspace, "Mistakes", show="all"))) == 16


def test_without_a_new_domain(run_page, workspace):
    write_study(workspace, **NEW_DOMAIN | {"assessed": None, "each": 8}, targets=[None])
    assert "of the sources alone" in said(run_page(workspace, "Mistakes", maps=0))
    assert "needs a domain" in said(run_page(workspace, "Repair"), "finding")
