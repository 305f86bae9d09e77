"""An abridged study says what the whole one did."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from cachetools import LRUCache

from cas_core.circuits.drift import Drift
from cas_core.circuits.kernels.registry import similarity
from cas_core.ranking.backtest import backtest
from cas_core.ranking.table import full_ranking
from cas_core.settings.measurements import Setting
from cas_core.study import measurements, memo
from cas_core.study.effects import prune
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from experiments.abridging import abridge, featured_in, halved, merged
from tests.support.studies import write_study
from tests.support.tables import synthetic_table


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("abridged"))
    write_study(workspace, classes=5, targets=(None, "sketch"), widths=(96, 80, 24), heads=3)
    whole = read_study(workspace, "planted")
    abridge(whole, workspace.study("short"), featured_in(whole))
    return whole, read_study(workspace, "short")


@pytest.mark.parametrize("k", [1, 7, 32])
def test_a_merged_table_holds_the_same_circuits(k):
    table = synthetic_table(5, widths=(96, 80, 24), images=13)
    whole, short = (prune(each, k, 0) for each in (table, halved(merged(table, 32))))
    assert np.allclose(similarity("treelet", short, whole).diagonal(), 1, atol=1e-4)
    # Effects keep float16's eleven bits; edges are rounded again, to eight.
    for part, error in (("effects", 2**-10), ("weights", 2**-8 + 2**-10)):
        for ours, theirs in zip(getattr(short, part), getattr(whole, part), strict=True):
            assert np.allclose(*(np.sort(x.reshape(5, -1)) for x in (ours, theirs)), error, 1e-7)


def test_ranks_ties_noise_and_the_back_test_are_kept(studies):
    whole, short = studies
    assert whole.can_grow and not short.can_grow
    rankings = [full_ranking(study, study.pools, Setting()) for study in (short, whole)]
    backtests = [backtest(study.pools, Setting()) for study in (short, whole)]
    for ours, theirs in (rankings, backtests):
        # Signal-to-noise divides by a small spread, which magnifies the edges' rounding.
        ratio = ours.columns.intersection(["signal_to_noise"])
        pd.testing.assert_frame_equal(ours[ratio], theirs[ratio], rtol=0.02)
        pd.testing.assert_frame_equal(*(x.drop(columns=ratio) for x in (ours, theirs)), atol=2e-3)
    for learner in whole.learners:
        for pair in ((), ("sketch", "art"), ("art", "art")):
            ours, theirs = (
                Drift(x, Setting(), *pair) for x in (short.learner(learner.id), learner)
            )
            # Rounding carries an odd edge across ε, and that moves a small circuit by a step.
            assert np.allclose(ours.floor, theirs.floor, atol=5e-3)
    for key in featured_in(whole):
        ours, theirs = (Drift(study.learner(key), Setting(epsilon=0)) for study in (short, whole))
        assert np.allclose(ours.floor, theirs.floor, atol=1e-3)


def test_only_a_featured_learner_has_noise_at_another_setting(studies):
    whole, short = studies
    reasons = {x.id: Drift(x, Setting(k=10)).why_no_floor for x in short.learners}
    assert {key for key, reason in reasons.items() if not reason} == set(featured_in(whole))
    assert all("only for K = 30" in reason for reason in reasons.values() if reason)


@pytest.mark.parametrize("k", [30, 40])
def test_drift_reads_a_large_table_once_for_circuits_and_noise(workspace, monkeypatch, k):
    write_study(workspace, classes=20, learners=1, widths=(96, 96))
    learner, paths = read_study(workspace, "planted").learners[0], []
    size = learner.find("effects", "art").size
    monkeypatch.setattr(memo, "_LARGE", size // 2)
    monkeypatch.setattr(memo, "_large", LRUCache(1.5 * size, lambda entry: entry.size))
    monkeypatch.setattr("cas_core.circuits.similarity._READ_ONCE_BYTES", size // 2)
    read = measurements.read_arrays
    monkeypatch.setattr(measurements, "read_arrays", lambda path: paths.append(path) or read(path))
    drift = Drift(learner, Setting(k=k))
    assert len(drift.table) == 20 and (drift.why_no_floor is None) == (k == 30)
    assert [n for path, n in Counter(paths).items() if "effects" in path.name] == [1] * 3


@pytest.mark.acceptance
def test_running_an_abridged_study_again_makes_it_whole(
    demo_workspace, workspace, cas, workers_in_process
):
    demo, short = read_study(demo_workspace, "demo"), workspace.study("demo")
    abridge(demo, short, ())
    shutil.copytree(demo.folder.path / "weights", short.path / "weights")
    learner = demo.learner("convnet-erm-r16")
    workspace.set_image_root("demo", demo.catalogs[0].key, demo.image_root(demo.catalogs[0]))
    assert cas("extend", "demo", learner.id, "--extraction", "k_max=64").status == 0
    again = read_study(workspace, "demo").learner(learner.id)
    assert not again.measurements("summary")
    assert len(again.table("printed").counts) == 4
    assert len(again.sample("printed").ids)


def test_two_featured_learners_do_not_pass_for_the_pool(studies):
    rows = full_ranking(studies[1], studies[1].pools, Setting(k=10))
    assert rows["cas"].notna().all() and rows["best_rank"].isna().all()
    assert rows["interval_reason"].str.contains("only for K = 30").all()
