"""Repeated seeds, and twins with another objective, through real runs."""

import shlex
import statistics

import pytest

from cas_core.attention.cirl import ablation, twins_of
from cas_core.ranking.table import over_seeds, ranking
from cas_core.settings.measurements import Setting
from cas_core.settings.models import CIRL_MODULES
from cas_core.study.reader import read_study
from tests.support.images import write_shapes
from tests.support.runs import tiny_request


@pytest.mark.acceptance
def test_seeds_are_taken_together_but_an_ablation_is_not(cas, workspace, workers_in_process):
    data = write_shapes(workspace.path / "shapes", classes=("bar", "dot"), per_class=5)
    order = tiny_request(data, objective=("erm",), seed=(0, 1, 2))
    assert cas(*shlex.split(order.command())[1:]).status == 0
    plain = next(x for x in read_study(workspace, "s").learners if x.spec.seed == 0)
    for flags in ([], ["--cirl", "mask=false"]):
        assert cas("extend", "s", plain.id, "--objective", "cirl", *flags).status == 0

    rows = [row for row in cas("rank", "s", "--k", 2, "--json").json if row["objective"] == "erm"]
    (fold,) = read_study(workspace, "s").folds
    means = over_seeds(ranking(fold.pools, Setting(k=2)), fold.learners)
    assert sorted(means["seeds"]) == [1, 1, 3] and means["cas"].is_monotonic_decreasing
    assert means["cas_deviation"].isna().tolist() == (means["seeds"] == 1).tolist()
    erm = means.set_index("learner").loc[plain.id]
    for name in ("cas", "source_accuracy", "target_accuracy"):
        values = [row[name] for row in rows]
        assert erm[name] == pytest.approx(statistics.mean(values))
        assert erm[f"{name}_deviation"] == pytest.approx(statistics.stdev(values))
    assert f"{erm['cas']:.3f} ± {erm['cas_deviation']:.3f}" in cas("rank", "s", "--k", 2).out

    for learner in fold.learners:
        cirl, twin = twins_of(fold, learner)
        assert twin.id == plain.id and cirl.spec.cirl.mask == learner.spec.cirl.mask
    table = ablation(fold, cirl, Setting(k=2))
    assert table[[*CIRL_MODULES, "seeds"]].to_numpy(int).tolist() == [
        [0, 0, 0, 3],
        [1, 1, 0, 1],
        [1, 1, 1, 1],
    ]
