"""`cas backtest --scores FILE`."""

import pytest

from cas_core.study.reader import read_study
from tests.support.studies import write_study

FORMS = {
    "plain": ("learner,mine\n", "{},{:.4f}\n".format),
    "from pandas": (",learner,mine\n", "7,{},{:.3e}\n".format),
    "German": ("Scores\n\nLearner;mine\n", lambda m, v: f"{m};{v:.4f}\r\n;\r\n".replace(".", ",")),
    "percent": ("mine\tlearner\n", lambda m, v: f"{v:.2%}\t {m.upper()}\n"),
    "thousands": ("learner,mine\n", lambda m, v: f'{m},"{v * 1500:,.1f}"\n'),
    "negative": ("learner,mine\n", lambda m, v: f"{m},−{1 - v:.4f}\n"),
}


@pytest.fixture
def accuracies(workspace, monkeypatch):
    monkeypatch.setattr("cas_core.ranking.backtest.score_names", lambda _: ["atc"])
    write_study(workspace, domains="abc", k_max=4, widths=(8, 8, 8))
    return {x.id: x.target_accuracy() for x in read_study(workspace, "planted").learners}


@pytest.fixture
def given(cas, tmp_path):
    def given(text, *flags):
        (tmp_path / "scores.csv").write_text(text, encoding="utf-8-sig")
        return cas("backtest", "planted", "--scores", tmp_path / "scores.csv", *flags)

    return given


def test_every_way_of_saving_the_accuracies_orders_the_models_perfectly(given, accuracies):
    for form, (header, line) in FORMS.items():
        text = header + "".join(line(*each) for each in reversed(accuracies.items()))
        ours, row = given(text, "--json").json
        assert (ours["score"], row["score"], row["needs_target"]) == ("atc", "mine", None), form
        assert (row["spearman"], row["regret"], row["learners"]) == pytest.approx((1, 0, 4)), form


@pytest.mark.parametrize("rows", [("0,5;1.500", "0,25;12"), ("0.5;1,500", "0.25;12")])
def test_a_doubtful_column_takes_the_decimal_mark_of_the_others(given, accuracies, rows):
    lines = (f"{model};{row}\n" for model, row in zip(accuracies, rows, strict=False))
    _, share, steps = given("learner;share;steps\n" + "".join(lines), "--json").json
    first, second, *_ = accuracies.values()
    assert first != second
    assert share["regret"] == steps["regret"] == pytest.approx(max(accuracies.values()) - first)


def test_what_is_left_out_is_named_and_no_score_of_ours_is_replaced(given, accuracies):
    cells = zip(accuracies, ["n/a", *(-x for x in [*accuracies.values()][1:])], strict=True)
    text = "learner,note,atc\n" + "".join(f"{model},fine,{cell}\n" for model, cell in cells)
    ours, row = given(text, "--json").json
    assert (ours["score"], ours["learners"]) == ("atc", 4)
    assert (row["score"], row["learners"], row["spearman"]) == ("atc (given)", 3, pytest.approx(-1))
    outcome = given(text)
    assert "atc (given) †" in outcome.out
    assert "of numbers: note." in outcome.err and "No score was given" in outcome.err


def test_a_mistake_is_named_with_its_line(given, accuracies):
    one, two, *_ = accuracies
    for text, cause in {
        f"model,mine\n{one},1": "no header with the column 'learner'",
        f"learner\n{one}": "holds no score",
        f"learner,mine\n{one},1\nvgg,2": "line 3: Unknown model 'vgg'",
        f"learner,mine\n{one},1\nresnet,2": "line 3: 4 ",
        f"learner,mine\n{one},1\n,2": "line 3: The row names no model",
        f"learner,mine\n{one},1\n{one},2": f"line 3: {one} has a second 'mine'",
        f"learner,mine\n{one},1\n{two},high": "line 3: 'high' under 'mine' is no number",
        f"learner;mine\n{one};1,234\n{two};5": "line 2: the comma of '1,234'",
    }.items():
        assert cause in given(text).mistake
