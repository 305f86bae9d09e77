import re

import numpy as np
import pytest

from cas_core.runs.examples import install_example
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from pages.parts import activity
from tests.support.apps import figure, press, said, table
from tests.support.studies import NEW_DOMAIN, write_study


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("mistakes"))
    write_study(workspace, **NEW_DOMAIN | {"weights": False}, pictures=True)
    return workspace


def cards(app):
    """The hint and the doubt of each image on the page."""
    html = "".join(element.proto.body for element in app.get("html"))
    return re.findall(r'<figure title="([^"]*)".*?--doubt:(\d+)%', html, re.DOTALL)


def test_a_measured_cell_and_its_images(run_page, planted):
    found = read_study(planted, "planted").learner("resnet18-erm").predictions("sketch")
    count = ((found.labels == 3) & (found.logits.argmax(axis=1) == 4)).sum()
    for order, falling in (("most", True), ("least", False)):
        app = run_page(planted, "Mistakes", domain="sketch", cls="guitar", sort=order)
        assert f"takes {count} of 40 images of guitar for horse" in said(app, "finding")
        assert "measured on 200 images" in said(app)
        hints, doubts = zip(*cards(app), strict=True)
        assert len(hints) == min(count, 16)
        assert all("Labelled guitar. Predicted horse" in hint for hint in hints)
        assert list(doubts) == sorted(doubts, key=int, reverse=falling)


@pytest.mark.parametrize("link", [{"domain": "camera"}, {"domain": "sketch", "basis": "Estimated"}])
def test_an_estimate_says_so_everywhere(run_page, planted, link):
    app = run_page(planted, "Mistakes", **link)
    assert "an estimated" in said(app, "finding")
    assert "Confusion, estimated" in said(app, "heading")
    assert "measured" not in said(app)
    assert figure(app, "confusion")["layout"]["yaxis"]["title"]["text"] == "Likely class"
    assert {hint.split()[1] for hint, _ in cards(app)} == {"Likely"}


def test_two_models_are_compared(run_page, planted):
    models = read_study(planted, "planted").folds[0].learners
    ids = {"learner": models[0].id, "versus": models[1].id}
    app = run_page(planted, "Mistakes", domain="sketch", view="Compare models", **ids)
    answers = [each.predictions("sketch") for each in models]
    first, second = (each.logits.argmax(axis=1) != each.labels for each in answers)
    assert all(f"gets {1 - wrong.mean():.1%}" in said(app) for wrong in (first, second))
    assert any("other: " in hint for hint, _ in cards(app))
    counts = [int(x.rpartition(" ")[2]) for x in app.button_group(key="bound-wrong").options]
    assert counts == [(first & ~second).sum(), (second & ~first).sum(), (first & second).sum()]


def test_many_classes_open_on_those_that_are_confused(run_page, workspace):
    shape = {"domains": "abc", "learners": 1, "each": 20, "widths": (8, 8), "k_max": 8}
    write_study(workspace, classes=70, **shape)
    cell = {"cls": "class 059", "other": "class 058"}
    app = run_page(workspace, "Mistakes", domain="none", k=4, view="Classes", **cell)
    shown = figure(app, "confusion")["data"][0]["y"]
    assert len(shown) == 10
    assert {"class 003", "class 004", "class 058", "class 059"} <= set(shown)
    assert figure(app, "similarity")["data"][0]["y"] == shown
    assert np.all(np.diff(table(app, "classes")["recall"]) >= 0)
    app.toggle(key="bound-all").set_value(True).run()
    cells, *_, dots = figure(app, "confusion")["data"]
    assert len(cells["y"]) == 70
    assert (dots["y"][0], dots["x"][0]) == ("class 003", "class 004")


@pytest.mark.parametrize("page", ["Mistakes", "Repair"])
def test_missing_features_are_offered_as_a_run(run_page, workspace, page, monkeypatch):
    requests = []
    monkeypatch.setattr(activity, "start_run", lambda _, request: requests.append(request))
    write_study(workspace, **NEW_DOMAIN | {"features": False, "each": 4})
    app = run_page(workspace, page, domain="camera")
    assert "yet" in said(app, "finding")
    press(app, "Measure the features")
    assert [(each.domain, len(each.learner)) for each in requests] == [(("camera",), 2)]


@pytest.mark.parametrize("page", ["Mistakes", "Repair"])
def test_too_few_images_give_no_figure(run_page, workspace, page):
    write_study(workspace, **NEW_DOMAIN | {"each": 2}, pictures=True)
    app = run_page(workspace, page, domain="camera", maps=0)
    assert said(app, "finding").startswith("No ")
    assert "%" not in said(app, "note") + said(app, "finding") + said(app, "say")
    assert "Make the repaired model" not in [button.label for button in app.button]


def test_without_a_new_domain(run_page, workspace):
    write_study(workspace, **NEW_DOMAIN | {"assessed": None, "each": 8}, targets=[None])
    assert "from the sources alone" in said(run_page(workspace, "Mistakes", maps=0))
    assert "needs a domain" in said(run_page(workspace, "Repair"), "finding")


def test_the_example_has_mistakes_but_no_repair(run_page, workspace):
    install_example(workspace, "pacs-example")
    app = run_page(workspace, "Mistakes", domain="sketch")
    assert re.match(r"On sketch, .* takes [\d,]+ of [\d,]+ images", said(app, "finding"))
    assert "ships without images" in said(app, "notice")
    assert "needs the model's weights" in said(run_page(workspace, "Repair"), "finding")
