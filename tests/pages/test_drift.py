import pytest

from cas_core.study.reader import read_study
from pages.parts import activity as progress
from tests.support.apps import figure, marked, said, table
from tests.support.studies import CLASSES, write_study


def test_planted_drift_and_entanglement_are_found_and_marked(run_page, served):
    app = run_page(served, "Drift", study="planted")
    assert said(app, "finding").startswith("dog drifts most between the source domains")
    assert marked(app, "similarity", "drifts") == {("dog", "dog")}
    assert marked(app, "similarity", "entangled") == {
        ("elephant", "giraffe"),
        ("giraffe", "elephant"),
    }
    classes = table(app, "classes").set_index("class")
    assert list(classes["verdict"]) == ["drifts"] + 6 * ["within noise"]
    assert classes["recall"].idxmin() == "guitar"


def test_an_entangled_pair_is_not_a_confused_one(run_page, served):
    pairs = table(run_page(served, "Drift", study="planted", view="Pairs"), "pairs")
    entangled, confused = pairs[pairs["entangled"]].iloc[0], pairs.loc[pairs["confused"].idxmax()]
    assert {entangled["class"], entangled["other"]} == {"elephant", "giraffe"}
    assert {confused["class"], confused["other"]} == {"guitar", "horse"}

    (learner,) = (
        x for x in read_study(served, "planted").pools[0].learners if x.objective == "erm"
    )
    answers = [learner.predictions(source) for source in learner.fold.sources]
    named = [{y, row.argmax()} for x in answers for y, row in zip(x.labels, x.logits, strict=True)]
    assert confused["images"] == 60
    assert confused["confused"] == pytest.approx(100 * named.count({3, 4}) / 60)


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


def test_classes_too_small_for_a_floor_are_listed_apart(run_page, workspace):
    write_study(workspace, learners=1, images=[4, 16, 16, 16, 16, 16, 16])
    app = run_page(workspace, "Drift")
    assert list(table(app, "small-classes")["class"]) == ["dog"]
    assert "dog" not in said(app, "finding")


def test_a_paler_cell_than_the_finding_is_explained(run_page, workspace):
    write_study(workspace, learners=1, drift={0: 0.9, 4: 0.5}, images=[4, *6 * [16]])
    app = run_page(workspace, "Drift")
    assert said(app, "finding").startswith("horse drifts most")
    assert "dog changes more, but that may be chance" in said(app, "note")


def test_the_held_out_domain_is_labelled(run_page, served):
    view = {"view": "Class × domain", "first": "art", "second": "sketch"}
    app = run_page(served, "Drift", study="planted", **view)
    assert "no part of the score" in said(app, "notice")
    assert figure(app, "similarity")["layout"]["xaxis"]["title"]["text"] == "sketch (held out)"
    columns = ("art", "cartoon", "photo", "held out: sketch")
    assert marked(app, "drift-by-domain", "drifts") == {("dog", column) for column in columns}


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
    drawn = progress._Meter.draw

    def draw_and_cancel(meter, done, left):
        drawn(meter, done, left)
        meter.decide(False)

    monkeypatch.setattr(progress._Meter, "draw", draw_and_cancel)
    assert said(run_page(workspace, "Drift", kernel="random_walk"), "finding").startswith(
        "Cancelled."
    )
