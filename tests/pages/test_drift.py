import re

import numpy as np
import pytest

from cas_core.study.reader import read_study
from pages.parts import meter as progress
from tests.support.apps import figure, marked, said, table
from tests.support.studies import CLASSES, NEW_DOMAIN, write_study

ONE_MODEL = NEW_DOMAIN | {"learners": 1, "assessed": None, "drift": 0.5}


def test_planted_drift_and_entanglement_are_found_and_marked(run_page, served):
    app = run_page(served, "Drift", study="planted", domain="none")
    assert said(app, "finding").startswith("dog drifts most between the source domains")
    assert marked(app, "similarity", "drifts") == {("dog", "dog")}
    assert marked(app, "similarity", "entangled") == {
        ("elephant", "giraffe"),
        ("giraffe", "elephant"),
    }
    classes = table(app, "classes").set_index("class")
    assert list(classes["verdict"]) == ["drifts"] + 6 * ["within noise"]


def test_drift_within_the_noise_is_no_finding(run_page, workspace):
    write_study(workspace, learners=1, drift=0, noise=1)
    app = run_page(workspace, "Drift")
    assert said(app, "finding").startswith("No class drifts beyond the noise")
    assert table(app, "classes")["drift"].min() > 0.3
    assert not marked(app, "similarity", "drifts")


def test_without_a_noise_floor_nothing_is_a_finding(run_page, served):
    app = run_page(served, "Drift", study="planted", k=40)
    assert "cannot be told from noise" in said(app, "finding")
    assert "up to K = 32" in said(app, "notice")
    assert not marked(app, "similarity", "drifts") | marked(app, "similarity", "entangled")


def test_a_paler_cell_than_the_finding_is_explained(run_page, workspace):
    write_study(workspace, learners=1, drift={0: 0.9, 4: 0.5}, images=[4, *6 * [16]])
    app = run_page(workspace, "Drift")
    assert said(app, "finding").startswith("horse drifts from the sources to sketch")
    assert "That of dog changes more, but that may be chance" in said(app, "finding")


def recall_and_falls(workspace):
    """Each class's recall on sketches, and how far that lies below its recall on the sources."""
    learner = read_study(workspace, "planted").learners[0]
    recall = {}
    for name, domains in (("sources", learner.fold.sources), ("sketch", ["sketch"])):
        stored = [learner.predictions(domain) for domain in domains]
        labels = np.concatenate([each.labels for each in stored])
        answers = np.concatenate([each.logits.argmax(axis=1) for each in stored])
        recall[name] = np.array([np.mean(answers[labels == y] == y) for y in range(5)])
    return recall["sketch"], recall["sources"] - recall["sketch"]


def test_it_opens_on_the_new_domain_and_tells_a_fall_from_a_class_that_was_always_poor(
    run_page, workspace
):
    write_study(workspace, **ONE_MODEL)  # with too few images to show that a class fails
    app = run_page(workspace, "Drift", k=10)
    assert said(app, "finding") == "In sketch, no class is shown to fail by its drift."
    harmed = {CLASSES[y] for y in np.flatnonzero(recall_and_falls(workspace)[1] >= 0.05)}
    assert marked(app, "response", "recall falls") == {(name, name) for name in harmed}
    assert "harmless" not in said(app)  # the classes that do not fall fail in the sources too
    poor = re.search(r"as poor in the sources for (.*?)\.", said(app))[1]
    assert set(re.split(", | and ", poor)) == set(CLASSES[:5]) - harmed


def test_drift_that_costs_a_sound_class_no_recall_is_harmless(run_page, workspace, monkeypatch):
    monkeypatch.setattr("cas_core.estimates.class_report.FAILS_BELOW", 0)
    write_study(workspace, **ONE_MODEL)
    harmless = re.search("The drift of (.*) is harmless", said(run_page(workspace, "Drift", k=10)))
    steady = {CLASSES[y] for y in np.flatnonzero(recall_and_falls(workspace)[1] < 0.05)}
    assert set(re.split(", | and ", harmless[1])) == steady


def test_the_headline_names_the_failing_class_that_falls_most(run_page, workspace):
    write_study(workspace, **ONE_MODEL | {"each": 200})
    recall, falls = recall_and_falls(workspace)
    worst = np.where(recall < 0.74, falls, 0).argmax()  # 200 images show that such a class fails
    headline = said(run_page(workspace, "Drift", k=10), "finding")
    assert worst != falls.argmax()
    assert headline.startswith(f"In sketch, the drift of {CLASSES[worst]} does harm")
    assert f"to {recall[worst]:.0%}, and its main rival" in headline


def test_a_cell_of_r_opens_its_units_and_follows_the_slider(run_page, workspace, cas):
    write_study(workspace, **NEW_DOMAIN | {"learners": 1})
    link = {"first": "photo", "second": "sketch", "cls": "horse", "other": "guitar"}
    app = run_page(workspace, "Drift", **link)
    assert "the smallest faithful size" in said(app)
    app.slider("bound-k").set_value(3).run()
    units = table(app, "cell")
    command = "matrix", "planted", "resnet18", "photo", "sketch", "--kind", "response", "--json"
    matrix = cas(*command, "--k", 3).json["matrix"]
    assert len(units) == 3 and units["part"].sum() == pytest.approx(matrix[4][3])


def test_moving_k_or_r_keeps_the_domains_behind_the_cell(run_page, workspace):
    write_study(workspace, learners=2, ratios=(16,), widths=(23, 29), drift=0.3, classes=4)
    app = run_page(workspace, "Drift", k=5, r=4)

    def behind_the_cell():
        (link,) = (x.proto for x in app.get("page_link") if "units it loses" in x.proto.label)
        return re.findall("shown_[^&]*", link.query_string)

    before = behind_the_cell()
    for slider, value in (("k", 2), ("r", 16), ("k", 11)):
        (app.slider if slider == "k" else app.select_slider)(f"bound-{slider}").set_value(value)
        app.run()
        assert behind_the_cell() == before


def test_a_second_class_never_stands_without_the_first(run_page, served):
    app = run_page(served, "Circuits", study="planted")
    app.selectbox("bound-other").set_value("horse").run()
    assert "cls" in app.query_params
    app.selectbox("bound-cls").set_value(None).run()
    assert "other" not in app.query_params


def test_ordering_and_searching(run_page, workspace):
    write_study(workspace, learners=1, drift={4: 0.8}, entangled=[(0, 6)])

    def shown(**params):
        return figure(run_page(workspace, "Drift", **params), "similarity")["data"][0]["y"]

    assert shown() == list(CLASSES)
    assert shown(order="By drift")[0] == "horse"
    clustered = shown(order="Clustered")
    assert abs(clustered.index("dog") - clustered.index("person")) == 1
    found = shown(find=" DOG")
    assert {"dog", "person"} <= set(found) < set(CLASSES)


def test_many_classes_open_on_the_notable_ones(run_page, workspace):
    planted = {"drift": {33: 0.8}, "entangled": [(25, 38)], "widths": (64, 64)}
    write_study(workspace, classes=40, learners=1, **planted)
    app = run_page(workspace, "Drift", cls="class 039")
    shown = figure(app, "similarity")["data"][0]["y"]
    assert len(shown) < 25
    assert {f"class 0{number}" for number in (33, 25, 38, 39)} <= set(shown)
    app.toggle(key="bound-all").set_value(True).run()
    assert len(figure(app, "similarity")["data"][0]["y"]) == 40


@pytest.mark.parametrize(
    ("button", "kernel"), [("Compute it", "random_walk"), ("Use the fast kernel", "treelet")]
)
def test_slow_work_states_its_cost_first(run_page, workspace, monkeypatch, button, kernel):
    write_study(workspace, learners=1)
    monkeypatch.setattr(
        "cas_core.circuits.kernels.random_walk.estimated_seconds", lambda *circuits: 100
    )
    app = run_page(workspace, "Drift", kernel="random_walk")
    assert said(app, "finding") == "This view takes about 5 minutes to compute."
    next(each for each in app.button if each.label == button).click().run()
    assert said(app, "finding").startswith("dog drifts most")
    assert app.selectbox(key="bound-kernel").value == kernel


def test_slow_work_can_be_cancelled(run_page, workspace, monkeypatch):
    write_study(workspace, learners=1)
    monkeypatch.setattr(
        "cas_core.circuits.kernels.random_walk.estimated_seconds", lambda *circuits: 1
    )
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    drawn = progress._Meter._draw

    def draw_and_cancel(meter, done, left):
        drawn(meter, done, left)
        meter.decide(False)

    monkeypatch.setattr(progress._Meter, "_draw", draw_and_cancel)
    assert said(run_page(workspace, "Drift", kernel="random_walk"), "finding").startswith(
        "Cancelled."
    )
