"""The full-size runs. Their times are printed, never asserted: see docs/results.md."""

import time

import pytest

import cas_core
from tests.support.measured import CAS, measured

pytestmark = pytest.mark.acceptance

OBJECTIVES = ("erm", "irm", "coral", "dann")


def test_every_objective_learns_pacs(pacs, workspace):
    command = [CAS, "run", pacs, "--study", "pacs", "--target", "sketch", "--backbone", "resnet18"]
    command += ["--regularizer", "none", "--preset", "quick"]
    command += [word for objective in OBJECTIVES for word in ("--objective", objective)]
    first, again = measured(*command), measured(*command)
    ranking = cas_core.open_study("pacs").ranking().set_index("objective")
    print(f"First run: {first}\nRerun: {again}")
    print(ranking[["cas", "source_accuracy", "target_accuracy"]])

    assert sorted(ranking.index) == sorted(OBJECTIVES)
    assert ranking["cas"].notna().all()
    assert ranking.loc["erm", "source_accuracy"] > 0.75
    assert ranking["source_accuracy"].min() >= 0.6
    assert first.gigabytes < 3


def test_the_demo_ranks_every_objective_in_all_five_folds(workspace):
    started, ranked_at = time.monotonic(), []

    def look_for_a_ranking():
        if not ranked_at and workspace.study_names():
            time.sleep(1)
            if cas_core.open_study("demo").ranking()["cas"].count() > 1:
                ranked_at.append(time.monotonic() - started)

    whole = measured(CAS, "demo", each_moment=look_for_a_ranking)
    ranking = cas_core.open_study("demo").ranking()
    folds = ranking.groupby("target", dropna=False)  # the fold that holds nothing out has no target
    print(f"First ranking after {ranked_at[0]:.0f} s\nWhole demo: {whole}")
    print(folds[["cas", "source_accuracy", "target_accuracy"]].mean())

    assert ranking["cas"].notna().all()
    assert (ranking["target"].nunique(), ranking["target"].isna().any()) == (4, True)
    for _, fold in folds:
        assert set(fold["objective"]) >= {*OBJECTIVES, "cirl"}
        assert fold["source_accuracy"].min() > 0.5
