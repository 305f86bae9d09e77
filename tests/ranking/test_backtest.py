"""What the back-test says of backbones, of groups of one, and of scores that lack some folds."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from cas_core import open_study
from cas_core.metrics import cluster_interval
from cas_core.ranking import backtest
from cas_core.settings.measurements import Setting
from cas_core.study.reader import read_study
from tests.support.studies import write_study

SETTING = Setting(k=4)


@pytest.fixture
def planted(workspace, monkeypatch):
    """`planted(3, 1)` has three models of one backbone, and one of another."""
    monkeypatch.setattr(backtest, "score_names", lambda _: ["source_accuracy", "atc"])

    def planted(*sizes, **options):
        objectives = ("erm", "irm", "coral", "dann")
        pool = [(f"net{n}", "none", o) for n, size in enumerate(sizes) for o in objectives[:size]]
        monkeypatch.setattr("tests.support.studies._POOL", pool)
        small = {"k_max": 4, "widths": (8, 8, 8), "domains": "abc", "each": 30}
        write_study(workspace, learners=len(pool), **small | options)
        return read_study(workspace, "planted")

    return planted


def test_a_group_of_one_is_no_zero_regret(planted):
    (pool,) = planted(4, 1).pools
    accuracy = backtest.outcomes(pool, SETTING, "atc").query("backbone == 'net0'")["accuracy"]
    given = pd.DataFrame({"worst": {x.id: -x.target_accuracy() for x in pool.learners}})
    means = backtest.summary(backtest.backtest([pool], SETTING, "backbone", given))
    assert means.loc["worst", "mean regret"] == pytest.approx(np.ptp(accuracy))
    assert np.ptp(accuracy) > 0


@pytest.mark.parametrize(("models", "folds"), [(6, 1), (5, 4), (30, 2)])
def test_a_score_that_knows_nothing_could_nearly_always_be_chance(models, folds):
    draws = np.random.default_rng(0)

    def rows(rhos):
        return pd.DataFrame({"score": "s", "spearman": rhos, "learners": models})

    def by_luck():
        return np.corrcoef(draws.permutation(models), np.arange(models))[0, 1]

    called = [
        backtest.could_be_chance(rows([by_luck() for _ in range(folds)]), "s") for _ in range(300)
    ]
    assert np.mean(called) > 0.95
    assert not backtest.could_be_chance(rows([0.95] * folds), "s")


def test_rho_within_a_backbone_stands_beside_the_whole_pools(planted, cas):
    (pool,) = planted(4, 4, 1).pools
    table = backtest.outcomes(pool, SETTING, "atc")
    parts = [table[table["backbone"] == name] for name in ("net0", "net1")]
    expected = np.mean([spearmanr(part["value"], part["accuracy"]).statistic for part in parts])
    row = cas("backtest", "planted", "--json").json[1]
    assert row["spearman_within_backbone"] == pytest.approx(expected)
    assert row["spearman"] != pytest.approx(expected)
    assert (row["backbones"], row["backbones_low"]) == (3, None)
    printed = cas("backtest", "planted").out
    assert "within a backbone" in printed and "holds for these 3 backbones only" in printed
    assert "over backbones" not in printed


@pytest.mark.parametrize("backbones", [4, 5])
def test_five_backbones_get_an_interval_that_resamples_them(planted, cas, backbones):
    (pool,) = planted(*[2] * backbones).pools
    table = backtest.outcomes(pool, SETTING, "atc")
    row = cas("backtest", "planted", "--json").json[1]
    ends = cluster_interval(table["value"], table["accuracy"], table["backbone"])
    enough = backbones == 5
    assert (row["backbones_low"], row["backbones_high"]) == (
        pytest.approx(ends) if enough else (None, None)
    )
    assert ("only" in row["interval_note"]) != enough
    assert ("over backbones" in cas("backtest", "planted").out) == enough


def test_a_mean_over_fewer_folds_is_marked(planted):
    study = planted(3, 1, targets="abc")
    first, *others = study.pools
    values = {x.id: n for n, x in enumerate(study.learners)}
    one_fold = {x.id: values[x.id] for x in first.learners}
    gaps = {pool.learners[0].id for pool in others}
    gapped = {name: value for name, value in values.items() if name not in gaps}
    given = pd.DataFrame({"whole": values, "one": one_fold, "gapped": gapped})
    assert backtest.score_marks(backtest.backtest(study.pools, SETTING, given=given)) == {
        "source_accuracy": "",
        "atc": " *",
        "whole": " †",
        "one": " † (1 of 3 folds)",
        "gapped": " † (within a backbone: 1 of 3 folds)",
    }


def test_a_saved_default_setting_never_enters_a_back_test(workspace, cas, monkeypatch):
    """It may have been tuned with the held-out results in view."""
    monkeypatch.setattr(backtest, "score_names", lambda _: ["cas"])
    folder = write_study(workspace, classes=4, domains="abc", learners=8, widths=(64, 64))
    papers, ranked = (cas(verb, "planted", "--json").json for verb in ("backtest", "rank"))
    tuned = cas("backtest", "planted", "--k", 1, "--json").json
    assert tuned[0]["spearman"] != papers[0]["spearman"]

    folder.edit(lambda edits: setattr(edits, "default_setting", Setting(k=1)))
    assert cas("rank", "planted", "--json").json[0]["cas"] != ranked[0]["cas"]
    assert cas("backtest", "planted", "--json").json == papers
    assert open_study("planted").backtest()["spearman"].item() == papers[0]["spearman"]
