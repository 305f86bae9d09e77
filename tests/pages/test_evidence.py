import re

import pytest

from cas_core import open_study
from cas_core.ranking import backtest
from cas_core.ranking.accuracy_table import latex_table
from cas_core.ranking.certainty import inversions
from cas_core.ranking.table import ranking
from cas_core.settings.measurements import Setting
from cas_core.study.pools import learner_labels
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.support.apps import figure, said, table
from tests.support.studies import write_study

FOLDS = ("a_b", "c&d", "e")


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("folds"))
    small = {"k_max": 16, "widths": (32, 32, 32)}
    write_study(workspace, domains=(*FOLDS, "f"), targets=FOLDS, learners=5, **small)
    return workspace


def test_the_finding_is_the_back_tests_best_source_only_score(run_page, folds):
    few = set(table(run_page(folds, "Evidence", k=8), "backtest")["label"])
    assert {"CAS", "Recommended", "Source accuracy"} <= few and "ATC *" not in few
    app = run_page(folds, "Evidence", k=8, scores="all")
    rows = backtest.backtest(read_study(folds, "planted").pools, Setting(k=8))
    best = rows[~rows["needs_target"]].groupby("score")["spearman"].mean().max()
    assert f"ρ = {best:.2f}" in said(app, "finding")
    assert len(table(app, "backtest")) == len(rows)
    assert [len(trace["x"]) for trace in figure(app, "score")["data"]] == [5, 5, 5]


def test_the_latex_table_keeps_names_as_text(folds):
    rows = backtest.backtest(read_study(folds, "planted").pools, Setting(k=8))
    text = latex_table(backtest.summary(rows))
    assert r"Score & a\_b & c\&d & e & mean $\rho$ & within a backbone & mean regret \\" in text
    assert r"projnorm & -- & -- & -- & -- & -- & -- \\" in text


@pytest.mark.parametrize(
    ("view", "words"),
    [
        ("Ties", "By CAS in the whole pool"),
        ("Classes", "predicts its held-out recall"),
        ("Accuracy estimate", "give or take"),
        ("Source domains", "from 3."),
        ("Graded shift", "keeps a similarity"),
        ("New domain", "No new domain"),
    ],
)
def test_each_view_opens_with_its_finding(run_page, folds, view, words):
    assert words in said(run_page(folds, "Evidence", k=8, view=view), "finding")


def test_an_estimate_shows_k_only_for_a_score_that_moves_with_it(run_page, folds):
    for score, sliders in (("recommended", 0), ("cas", 1)):
        app = run_page(folds, "Evidence", k=8, view="Accuracy estimate", score=score)
        assert len(app.slider) == sliders


def test_the_ranking_marks_the_recommended_learner_and_says_who_is_tied(run_page, folds):
    app = run_page(folds, "Ranking", k=8)
    rows = table(app, "ranking")
    (marked,) = rows.index[rows["advice"] != ""]
    scores = open_study("planted", folds.path).ranking(k=8).set_index("cas")["recommended"]
    assert marked == rows["cas"].map(scores).idxmax()
    assert ("disagrees" in said(app)) == (rows.loc[marked, "rank"] > 1)
    first = open_study("planted", folds.path).ranking(FOLDS[0], k=8).iloc[0]
    labels = learner_labels(read_study(folds, "planted").fold(FOLDS[0]).learners)
    (sentence,) = (line for line in said(app, "note").splitlines() if "whole pool" in line)
    leader, _, rivals = sentence.partition(" is tied for first with ")
    assert leader.endswith(f"pool, {labels[first['learner']]}")
    assert 0 < len(first["tied_with"]) < len(labels)
    assert set(re.split(", (?=[A-Z])| and ", rivals[:-1])) == {
        labels[x] for x in first["tied_with"]
    }


def test_each_model_has_the_inversion_bound_against_the_next(run_page, served):
    pool, setting = read_study(served, "planted").pools[0], Setting()
    order = ranking([pool], setting)["learner"]
    bounds = inversions(pool, setting).loc[order, order].to_numpy().diagonal(1)
    shown = table(run_page(served, "Evidence", study="planted", view="Ties"), "inversions")
    assert shown["learner"].tolist() == order.map(learner_labels(pool.learners)).tolist()[:-1]
    assert shown["bound"].tolist() == pytest.approx(100 * bounds) and 0 < bounds.min() < 1
