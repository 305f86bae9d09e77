import pytest

from cas_core.ranking import backtest
from cas_core.ranking.accuracy_table import latex_table
from cas_core.ranking.certainty import inversions
from cas_core.ranking.scores import is_variant_of_cas
from cas_core.ranking.table import ranking
from cas_core.settings.measurements import Setting
from cas_core.study.pools import learner_labels
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.pages.test_ranking import answer
from tests.support.apps import figure, said, table
from tests.support.studies import write_study

FOLDS = ("a_b", "c&d", "e")


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("folds"))
    small = {"k_max": 32, "widths": (32, 32), "classes": 5}
    write_study(workspace, domains=(*FOLDS, "f"), targets=FOLDS, learners=5, **small)
    return workspace


def test_the_finding_is_the_back_tests_best_source_only_score(run_page, folds):
    app = run_page(folds, "Evidence")
    rows = backtest.backtest(read_study(folds, "planted").pools, Setting())
    rows = rows[~rows["score"].map(is_variant_of_cas) & rows["learners"].gt(0)]
    best = rows[~rows["needs_target"]].groupby("score")["spearman"].mean().max()
    assert f"ρ = {best:.2f}" in said(app, "finding")
    assert "over 3 held-out domains" in said(app, "note")
    assert len(table(app, "backtest")) == len(rows) and not app.slider
    assert [len(trace["x"]) for trace in figure(app, "score")["data"]] == [5, 5, 5]


def test_the_latex_table_keeps_names_as_text(folds):
    rows = backtest.backtest(read_study(folds, "planted").pools, Setting(k=8))
    text = latex_table(backtest.summary(rows))
    assert r"Score & a\_b & c\&d & e & mean $\rho$ & within a backbone & mean regret \\" in text
    assert r"projnorm & -- & -- & -- & -- & -- & -- \\" in text


@pytest.mark.parametrize(
    ("view", "words"),
    [
        ("Ties", "tied with another"),
        ("Accuracy estimate", "give or take"),
        ("Source domains", "from 3."),
        ("Graded shift", "keeps a similarity"),
    ],
)
def test_each_view_opens_with_its_finding(run_page, folds, view, words):
    assert words in said(run_page(folds, "Evidence", k=8, view=view), "finding")


def test_a_fold_that_gives_no_rho_is_not_counted(run_page, workspace):
    write_study(workspace, learners=3, classes=4, widths=(32, 32), targets=("art", "sketch"))
    for learner in read_study(workspace, "planted").fold("art").learners:
        answer(learner, right=10)  # where all do alike, there is no order to predict
    assert "over 1 held-out domain with" in said(run_page(workspace, "Evidence"), "note")


def test_each_model_has_the_inversion_bound_against_the_next(run_page, served):
    pool, setting = read_study(served, "planted").pools[0], Setting()
    order = ranking([pool], setting)["learner"]
    bounds = inversions(pool, setting).loc[order, order].to_numpy().diagonal(1)
    shown = table(run_page(served, "Evidence", study="planted", view="Ties"), "inversions")
    assert shown["learner"].tolist() == order.map(learner_labels(pool.learners)).tolist()[:-1]
    assert shown["bound"].tolist() == pytest.approx(100 * bounds) and 0 < bounds.min() < 1
