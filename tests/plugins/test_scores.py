"""A user's score, on every surface."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import spearmanr

from cas_core import CasError, open_study, register_score
from cas_core.report.advice import assessment
from cas_core.report.summary import Summary
from cas_core.settings.requests import AssessRequest
from cas_core.study.reader import read_study
from tests.support.apps import said, table
from tests.support.browser import ROOT
from tests.support.studies import write_study

EXAMPLE = ROOT / "examples" / "margin_score.py"
BROKEN = """
from cas_core import register_score

@register_score("broken", label="<i>Broken</i>")
def broken(model):
    return {}["absent"]
"""
FAULT = "The score 'broken' failed at line 6 of mine.py: KeyError: 'absent'."


def worst_margin(learner):
    def margin(row, label):
        return row[label] - max(np.delete(row, label))

    found = map(learner.predictions, "ab")
    return min(np.mean([*map(margin, softmax(x.logits, axis=1), x.labels)]) for x in found)


def test_the_example_is_ranked_by_and_back_tested(planted, cas):
    expected = {x.id: worst_margin(x) for x in planted.learners}
    rows = cas("rank", "planted", "--by", "worst_margin", "--plugin", EXAMPLE, "--json").json
    assert [row["learner"] for row in rows] == sorted(expected, key=expected.get, reverse=True)
    assert {row["learner"]: row["worst_margin"] for row in rows} == pytest.approx(expected, 1e-5)

    *_, worst, target = cas("backtest", "planted", "--plugin", EXAMPLE, "--json").json
    rho = spearmanr([*expected.values()], [x.target_accuracy() for x in planted.learners])[0]
    assert (worst["score"], worst["needs_target"]) == ("worst_margin", False)
    assert worst["spearman"] == pytest.approx(rho)
    assert (target["score"], target["needs_target"], target["learners"]) == (
        "target_margin",
        True,
        3,
    )


def test_without_the_flag_it_is_unknown(planted, cas):
    assert "--plugin" in cas("rank", "planted", "--by", "worst_margin").mistake


def test_one_that_raises_is_named_in_one_line_and_stops_no_other(planted, cas, plugin, tmp_path):
    before = cas("backtest", "planted", "--json").json
    flags = ("--plugin", plugin(BROKEN), "--plugin", EXAMPLE)
    *ours, broken, worst, _ = cas("backtest", "planted", "--json", *flags).json
    assert (ours, broken["reason"], worst["learners"]) == (before, FAULT, 3)
    for command in (("backtest", "planted"), ("rank", "planted", "--by", "broken")):
        outcome = cas(*command, *flags)
        assert (outcome.status, outcome.err.count(FAULT)) == (0, 1)
        assert "Traceback" not in outcome.err

    assert cas("report", "planted", "-o", tmp_path / "r.html", "--no-images", *flags).status == 0
    report = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Worst source margin" in report and "Target margin *" in report
    assert "failed at line 6 of mine.py" in report and "Within a backbone" in report


def test_pages_show_it_and_name_what_fails(planted, workspace, cas, plugin, run_page):
    files = EXAMPLE, plugin(BROKEN), plugin("1 / 0", "unloadable.py")
    cas("list", *(word for file in files for word in ("--plugin", file)))
    ranking = run_page(workspace, "Ranking", k=3)
    assert sorted(table(ranking, "ranking")["score worst_margin"]) == pytest.approx(
        sorted(map(worst_margin, planted.learners)), 1e-5
    )
    assert f"<i>Broken</i> lacks values. {FAULT}" in said(ranking)
    assert "The plug-in unloadable.py failed at line 1" in said(ranking)
    rows = table(run_page(workspace, "Evidence", k=3, view="Scores"), "backtest").set_index("label")
    assert rows.loc["Target margin *", "learners"] == 3
    assert rows.loc["<i>Broken</i>", "remark"] == FAULT


def test_one_that_sees_new_images_scores_an_assessed_domain(workspace, plugin):
    write_study(workspace, classes=2, learners=1, assessed="new", k_max=4, widths=(4, 4, 4))
    register_score("seen", needs_target=True)(lambda m: m.logits(m.target).sum())
    study = read_study(workspace, "planted")
    request = AssessRequest(study="planted", folder="new")
    (value,) = assessment(Summary(study, "new"), request)["scores"]["seen"]
    assert value == pytest.approx(study.learners[0].predictions("new").logits.sum(), 1e-4)


@pytest.mark.parametrize(
    ("needs_target", "read", "cause"),
    [
        (False, lambda model: model.logits("c"), "needs_target=True"),
        (False, lambda model: model.features("c"), "needs_target=True"),
        (True, lambda model: model.labels(model.target), "hidden"),
        (True, lambda model: model.matrix("a", "c"), "hidden"),
        (True, lambda model: model.circuit("c", "class 000"), "hidden"),
        (False, lambda model: "high", "could not convert"),
        (False, lambda model: np.inf, "gave inf"),
    ],
)
def test_what_it_may_not_see_or_give_is_its_reason(planted, needs_target, read, cause):
    register_score("mine", needs_target=needs_target)(read)
    rows = open_study("planted").ranking(by="mine")
    assert rows["mine"].isna().all() and rows["cas"].notna().all()
    assert all(cause in reason for reason in rows["reason"])


def test_a_rerun_cell_and_what_it_refers_to_are_never_served_stale(planted):
    cell = {"__name__": "__main__", "register_score": register_score}
    study, seen = open_study("planted"), []
    for text in (
        "WEIGHT = 2\n@register_score('mine')\ndef mine(model): return WEIGHT",
        "WEIGHT = 3",
        "@register_score('mine')\ndef mine(model): return -WEIGHT",
    ):
        exec(text, cell)
        seen += set(study.ranking(by="mine")["mine"])
    assert seen == [2, 3, -3]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("cas", "built in"), ("My score", "lower-case"), ("target", "column"), (len, "a name")],
)
def test_a_bad_name_is_refused(name, cause):
    with pytest.raises(CasError, match=cause):
        register_score(name)
