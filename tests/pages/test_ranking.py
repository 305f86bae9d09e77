from dataclasses import replace

import numpy as np
import pytest

from cas_core.data.splits import image_set
from cas_core.estimates.class_report import class_report
from cas_core.ranking.table import ranking
from cas_core.settings.measurements import Setting
from cas_core.study.measurements import write_predictions
from cas_core.study.reader import read_study
from tests.support.apps import figure, said, table
from tests.support.studies import write_study


@pytest.fixture(scope="module")
def pool(served):
    write_study(served, "pool", learners=16, classes=5, widths=(64, 64))
    return read_study(served, "pool").pools[0]


def test_the_bars_are_in_the_order_of_cas_and_the_headline_is_not(run_page, served, pool):
    rows = ranking([pool], Setting(k=9, epsilon=1e-5))
    app = run_page(served, "Ranking", study="pool", k=9, epsilon=1e-5)
    assert figure(app, "ranking")["data"][0]["customdata"][:5] == list(rows["learner"][:5])
    best = rows[rows["learner"] == app.selectbox(key="bound-learner").value].iloc[0]
    assert best["target_accuracy"] == rows["target_accuracy"].max()
    assert said(app, "finding").startswith(f"The model to take is {best['label']}, by the labels")
    assert f"ranks it number {best['rank']} of 16" in said(app, "note")


def test_filters_keep_each_learners_rank_in_the_whole_pool(run_page, served, pool):
    app = run_page(served, "Ranking", study="pool", backbone="resnet18")
    app.multiselect(key="bound-objective").set_value(["irm", "dann"]).run()
    rows = ranking([pool], Setting()).query(
        "backbone == 'resnet18' and objective in ('irm', 'dann')"
    )
    assert sorted(table(app, "ranking")["rank"]) == list(rows["rank"])
    assert len(rows) == 6
    nobody = run_page(served, "Ranking", study="pool", backbone="resnet50", regularizer="dropout")
    assert "No model passes these filters." in said(nobody, "note")


def test_a_negative_back_test_of_cas_is_said(run_page, workspace):
    write_study(workspace, learners=3, classes=4, widths=(23, 29), targets=("art", "sketch"))
    # On art all do alike, so only the other fold can tell that a higher CAS does worse.
    study = read_study(workspace, "planted")
    for fold in study.folds:
        ranked = ranking(fold.pools, Setting())["learner"]
        for place, learner in enumerate(map(study.learner, ranked)):
            answer(learner, right=10 + 10 * place * (fold.target == "sketch"))
    app = run_page(workspace, "Ranking", target="art")
    assert "ρ = -1.00" in said(app, "note")
    assert "ranks" not in said(run_page(workspace, "Tune"), "finding")
    assert "ρ = -1.00" in said(run_page(workspace, "Evidence", view="Ties"), "note")


def answer(learner, right):
    """Make it right on this many held-out images, and wrong on the rest."""
    found, images = learner.predictions(learner.target), image_set(learner.fold, learner.target)
    named = (found.labels + (np.arange(len(found.labels)) >= right)) % len(learner.classes)
    logits = np.eye(len(learner.classes), dtype=np.float32)[named]
    (what,) = (x for x in learner.files if (x.kind, x.images) == ("predictions", images))
    write_predictions(learner.folder, what, replace(found, logits=logits))


def test_r_moves_to_the_twin_and_its_own_pool(run_page, served):
    erm = next(x for x in read_study(served, "planted").pools[0].learners if x.objective == "erm")
    app = run_page(served, "Ranking", study="planted", learner=erm.id)
    app.select_slider(key="bound-r").set_value(16).run()
    twin = read_study(served, "planted").learner(app.selectbox(key="bound-learner").value)
    assert (twin.spec.ratio, twin.spec.objective) == (16, "erm")
    assert len(table(app, "ranking")) == 1 and "4 more models in other pools" in said(app)


def test_accuracy_is_on_the_chosen_domain_and_says_when_it_is_estimated(run_page, camera):
    study = read_study(camera, "planted")
    estimates = [100 * class_report(study, each, "camera").accuracy for each in study.learners]
    app = run_page(camera, "Ranking", domain="camera")
    assert list(table(app, "ranking")["domain_accuracy"]) == pytest.approx(sorted(estimates)[::-1])
    axis = figure(app, "accuracy")["layout"]["yaxis"]
    assert axis["title"]["text"] == "Estimated accuracy on camera"
    app.selectbox(key="bound-domain").set_value("sketch").run()
    assert figure(app, "accuracy")["layout"]["yaxis"]["title"]["text"] == "Accuracy on sketch"
