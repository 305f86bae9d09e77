from dataclasses import replace

import numpy as np
import pytest

from cas_core import open_study
from cas_core.circuits.similarity import source_alignment
from cas_core.data.splits import image_set
from cas_core.estimates.class_report import estimate
from cas_core.ranking.table import ranking
from cas_core.ranking.variants import fair_cas
from cas_core.settings.measurements import Setting
from cas_core.study.measurements import write_predictions
from cas_core.study.reader import read_study
from tests.support.apps import figure, said, table
from tests.support.studies import NEW_DOMAIN, write_study


@pytest.fixture(scope="module")
def pool(served):
    write_study(served, "pool", learners=16, classes=5, widths=(64, 64))
    return read_study(served, "pool").pools[0]


def test_the_finding_names_the_first_row_at_the_setting(run_page, served, pool):
    rows = ranking([pool], Setting(k=9, epsilon=1e-5))
    app = run_page(served, "Ranking", study="pool", k=9, epsilon=1e-5)
    assert f"ranks first of 16 models, with a CAS of {rows['cas'][0]:.3f}" in said(app, "finding")
    assert figure(app, "ranking")["data"][0]["customdata"][:5] == list(rows["learner"][:5])
    assert f"{rows['target_accuracy'].max():.1%}" in said(app, "note")


def test_filters_keep_each_learners_rank_in_the_whole_pool(run_page, served, pool):
    app = run_page(served, "Ranking", study="pool", backbone="resnet18")
    app.multiselect(key="bound-objective").set_value(["irm", "dann"]).run()
    rows = ranking([pool], Setting()).query(
        "backbone == 'resnet18' and objective in ('irm', 'dann')"
    )
    assert list(table(app, "ranking")["rank"]) == list(rows["rank"])
    assert len(rows) == 6
    nobody = run_page(served, "Ranking", study="pool", backbone="resnet50", regularizer="dropout")
    assert said(nobody, "finding") == "No model passes these filters."


def test_a_filtered_ranking_agrees_with_its_headline(served, pool, visit):
    rows = ranking([pool], Setting())
    first = rows[rows["objective"] == "coral"].iloc[0]
    user = visit("Ranking", study="pool", objective="coral")
    assert first["rank"] > 1 and "ranks first" not in user.text
    assert user.finding.endswith(
        f"highest CAS, {first['cas']:.3f}. It ranks {first['rank']} of 16."
    )
    assert user.plot("ranking").locator(".ytick", has_text=f"{first['rank']}. CORAL").count()
    assert "which the filters hide" in user.text and "By CAS in the whole pool" in user.text


def test_no_headline_crowns_the_first_by_cas_where_its_back_test_is_negative(run_page, workspace):
    write_study(workspace, learners=3, classes=4, widths=(23, 29), targets=("art", "sketch"))
    assert "ranks first" in said(run_page(workspace, "Ranking"), "finding")
    # On art all do alike, so only the other fold can tell that a higher CAS does worse.
    study = read_study(workspace, "planted")
    for fold in study.folds:
        ranked = ranking(fold.pools, Setting())["learner"]
        for place, learner in enumerate(map(study.learner, ranked)):
            answer(learner, right=10 + 10 * place * (fold.target == "sketch"))
    app = run_page(workspace, "Ranking", target="art")
    taken = table(app, "ranking").query("advice == '★'")["label"].item()
    assert (
        said(app, "finding") == f"CAS is no guide to these 3 models. The model to take is {taken}."
    )
    assert "ρ = -1.00" in said(app, "note")
    assert "ranks" not in said(run_page(workspace, "Tune"), "finding")
    assert "no guide" in said(run_page(workspace, "Evidence", view="Ties"), "finding")


def answer(learner, right):
    """Make it right on this many held-out images, and wrong on the rest."""
    found, images = learner.predictions(learner.target), image_set(learner.fold, learner.target)
    named = (found.labels + (np.arange(len(found.labels)) >= right)) % len(learner.classes)
    logits = np.eye(len(learner.classes), dtype=np.float32)[named]
    (what,) = (x for x in learner.files if (x.kind, x.images) == ("predictions", images))
    write_predictions(learner.folder, what, replace(found, logits=logits))


def test_two_learners_side_by_side(run_page, served, pool):
    first, second = pool.learners[3], pool.learners[9]
    view = {"view": "Side by side", "learner": first.id, "versus": second.id}
    app = run_page(served, "Ranking", study="pool", **view)
    scores = [metric.value for metric in app.metric if metric.label == "CAS"]
    assert scores == [f"{source_alignment(each, Setting()).cas:.3f}" for each in (first, second)]


def test_r_moves_to_the_twin_and_its_own_pool(run_page, served):
    app = run_page(served, "Ranking", study="planted")
    app.select_slider(key="bound-r").set_value(16).run()
    twin = read_study(served, "planted").learner(app.selectbox(key="bound-learner").value)
    assert (twin.spec.ratio, twin.spec.objective) == (16, "erm")
    assert "the only model ranked here" in said(app, "finding")


def test_the_variants_of_cas_wait_under_more_scores(run_page, workspace):
    write_study(workspace, learners=2, classes=3, widths=(64, 64), effects=("logit", "margin"))
    app = run_page(workspace, "Ranking")
    expected = open_study("planted", workspace.path).ranking()
    assert [bars["x"] for bars in figure(app, "ranking")["data"]] == [
        pytest.approx(list(expected[name])) for name in ("cas", "recommended")
    ]
    assert not {"cas_margin", "same_class"} & set(table(app, "ranking"))
    app.toggle(key="bound-scores").set_value(True).run()
    margin = open_study("planted", workspace.path).ranking(effect="margin").set_index("learner")
    shown = table(app, "ranking")["cas_margin"]
    assert list(shown) == pytest.approx(list(expected["learner"].map(margin["cas_margin"])))


def test_accuracy_is_on_the_chosen_domain_and_says_when_it_is_estimated(run_page, workspace):
    write_study(workspace, **NEW_DOMAIN | {"learners": 2})
    study = read_study(workspace, "planted")
    order = map(study.learner, ranking(study.pools, Setting())["learner"])
    estimates = [100 * estimate(study, each, "camera").accuracy for each in order]
    app = run_page(workspace, "Ranking", domain="camera")
    assert list(table(app, "ranking")["domain_accuracy"]) == pytest.approx(estimates)
    axis = figure(app, "accuracy")["layout"]["yaxis"]
    assert axis["title"]["text"] == "Estimated accuracy on camera"
    app.selectbox(key="bound-domain").set_value("sketch").run()
    assert figure(app, "accuracy")["layout"]["yaxis"]["title"]["text"] == "Accuracy on sketch"


def test_the_axis_of_one_accuracy_stays_within_100_percent(visit):
    ticks = visit("Ranking", study="planted", r=16).plot("accuracy").locator(".ytick")
    shares = [float(text.replace("−", "-").rstrip("%")) for text in ticks.all_text_contents()]
    assert shares and min(shares) >= 0 and max(shares) <= 100


def test_fair_cas_stands_beside_cas_only_where_it_was_measured(run_page, demo_workspace, served):
    pool = read_study(demo_workspace, "demo").pools[0]
    app = run_page(demo_workspace, "Ranking", study="demo")
    fair = {each.id: fair_cas(each) for each in pool.learners}
    bars = figure(app, "ranking")["data"][1]
    assert dict(zip(bars["customdata"], bars["x"], strict=True)) == pytest.approx(fair)
    assert list(table(app, "ranking"))[3:6] == ["cas", "cas_fair", "recommended"]
    older = run_page(served, "Ranking", study="planted", scores="all")
    assert "cas_fair" not in table(older, "ranking")
