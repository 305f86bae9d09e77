import pytest

from cas_core.analysis.models.ranking import ranking
from cas_core.spec.measure import Setting
from cas_core.study.reader import read_study
from tests.support.apps import figure, said, table
from tests.support.studies import write_study


@pytest.fixture(scope="module")
def pool(served):
    write_study(served, "pool", learners=16, classes=5, widths=(64, 64))
    return read_study(served, "pool").pools[0]


def test_the_finding_names_the_first_row_at_the_setting(run_page, served, pool):
    rows = ranking([pool], Setting(k=9, epsilon=1e-5))
    app = run_page(served, "Ranking", study="pool", k=9, epsilon=1e-5)
    assert f"ranks first of 16 learners, with a CAS of {rows['cas'][0]:.3f}" in said(app, "finding")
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
    assert said(nobody, "finding") == "No learner passes these filters."


def test_two_learners_side_by_side(run_page, served, pool):
    first, second = pool.learners[3], pool.learners[9]
    view = {"view": "Side by side", "learner": first.id, "versus": second.id}
    app = run_page(served, "Ranking", study="pool", **view)
    scores = [metric.value for metric in app.metric if metric.label == "CAS"]
    assert scores == [f"{each.alignment(Setting()).cas:.3f}" for each in (first, second)]


def test_r_moves_to_the_twin_and_its_own_pool(run_page, served):
    app = run_page(served, "Ranking", study="planted")
    app.select_slider(key="bound-r").set_value(16).run()
    twin = read_study(served, "planted").learner(app.selectbox(key="bound-learner").value)
    assert (twin.spec.ratio, twin.spec.objective) == (16, "erm")
    assert "the only learner ranked here" in said(app, "finding")
