import csv
import io
import shutil
import statistics
import subprocess
from math import nan

import pytest

from cas_core.errors import Undefined
from cas_core.ranking.accuracy_table import (
    AccuracyTable,
    SeedMean,
    TrainingRow,
    accuracy_csv,
    accuracy_html,
    accuracy_latex,
    accuracy_table,
    has_held_out_results,
)
from cas_core.study.files import write_record
from cas_core.study.reader import read_study
from tests.support.studies import write_study

TINY = {"classes": 5, "domains": "abc", "widths": (8, 8)}
NONE = SeedMean(nan, nan, 0)
NAMED = AccuracyTable(
    ["a_b & c", "=1+1"],
    [
        TrainingRow(
            "[x] <b>50%",
            [SeedMean(0.8126, 0.0123, 3), SeedMean(0.5, 0.1, 2)],
            SeedMean(0.65, 0.05, 2),
        ),
        TrainingRow("*\\input{x} $#~^|\n\n--y", [SeedMean(1, nan, 1), NONE], NONE),
        TrainingRow("@SUM(A1) · é", [NONE, SeedMean(0, nan, 1)], NONE),
    ],
)


def test_each_cell_is_over_the_seeds_of_one_way_of_training(workspace):
    write_study(workspace, **TINY, targets=["a", "b", None], learners=4)
    becomes = {"erm": ("erm", 0), "irm": ("erm", 1), "coral": ("erm", 2), "dann": ("dann", 7)}
    right = {}
    for learner in read_study(workspace, "planted").learners:
        objective, seed = becomes[learner.objective]
        spec = learner.spec.replace(objective=objective, seed=seed)
        write_record(learner.folder.record_path, learner.record.model_copy(update={"spec": spec}))
        if (seed, learner.target) == (2, "b"):
            shutil.rmtree(learner.folder.path)
        elif learner.target:
            found = learner.predictions(learner.target)
            right[seed, learner.target] = (found.logits.argmax(axis=1) == found.labels).mean()

    def over(values):
        return pytest.approx((statistics.mean(values), statistics.stdev(values), len(values)))

    table = accuracy_table(read_study(workspace, "planted"))
    rows = {row.model: row for row in table.rows}
    assert table.domains == ["a", "b"] and set(rows) == {"ERM", "DANN"}
    assert rows["ERM"].cells[0] == over([right[seed, "a"] for seed in (0, 1, 2)])
    assert rows["ERM"].cells[1] == over([right[seed, "b"] for seed in (0, 1)])
    assert rows["ERM"].average == over([(right[s, "a"] + right[s, "b"]) / 2 for s in (0, 1)])
    assert rows["DANN"].cells[1] == pytest.approx((right[7, "b"], nan, 1), nan_ok=True)
    assert rows["ERM"].cells[0].deviation > 0


def test_models_of_earlier_data_are_left_out(workspace):
    write_study(workspace, **TINY, targets=["a"], learners=2)
    write_study(workspace, **TINY, targets=["b"], learners=1, each=12)
    table = accuracy_table(read_study(workspace, "planted"))
    assert (table.domains, len(table.rows)) == (["b"], 1)


@pytest.mark.parametrize("options", [{"targets": [None]}, {"waiting": 1}])
def test_without_held_out_results_there_is_no_table(workspace, options):
    write_study(workspace, **TINY, learners=1, **options)
    study = read_study(workspace, "planted")
    assert not has_held_out_results(study)
    with pytest.raises(Undefined, match="held-out domain"):
        accuracy_table(study)


def test_names_stay_text_in_the_csv_and_the_report():
    first, second, third = csv.DictReader(io.StringIO(accuracy_csv(NAMED).decode("utf-8-sig")))
    assert first == {
        "model": "[x] <b>50%",
        **{"a_b & c mean": "0.8126", "a_b & c deviation": "0.0123", "a_b & c seeds": "3"},
        **{"'=1+1 mean": "0.5", "'=1+1 deviation": "0.1", "'=1+1 seeds": "2"},
        **{"mean": "0.65", "deviation": "0.05", "seeds": "2"},
    }
    assert (second["model"], second["mean"], second["seeds"]) == (NAMED.rows[1].model, "", "0")
    assert third["model"] == "'@SUM(A1) · é"
    assert "<td>[x] &lt;b&gt;50%</td>" in accuracy_html(NAMED)


def test_names_stay_text_in_latex():
    assert accuracy_latex(NAMED).splitlines()[1:7] == [
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r"Model & Seeds & a\_b \& c & =1+1 & Average \\",
        r"\midrule",
        r"{[}x] \textless{}b\textgreater{}50\% & 3 & 81.3 $\pm$ 1.2 & 50.0 $\pm$ 10.0 (n = 2) & "
        r"65.0 $\pm$ 5.0 (n = 2) \\",
        r"{*}\textbackslash{}input\{x\} \$\#\textasciitilde{}\textasciicircum{}\textbar{} -{}-y & "
        r"1 & 100.0 & -- & -- \\",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_pdflatex_sets_the_table(tmp_path):
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{opening}\n{accuracy_latex(NAMED)}\\end{{document}}", "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, input=b"", check=True)
