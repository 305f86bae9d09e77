import shlex
from dataclasses import replace

import numpy as np
import pytest

from cas_core.circuits import tuning
from cas_core.circuits.similarity import similarity_matrix, source_alignment
from cas_core.ranking.table import ranking
from cas_core.settings.measurements import Setting
from cas_core.study.folders import measurement_in
from cas_core.study.measurements import read_predictions, write_predictions, write_table
from cas_core.study.reader import read_study
from pages.parts.selection import select
from tests.support.studies import write_study
from tests.support.tables import synthetic_table

SMALL = {"classes": 3, "widths": (23, 29, 31), "k_max": 20}


@pytest.fixture
def chosen(workspace):
    write_study(workspace, ratios=(16,), **SMALL)
    return selection(workspace)


def selection(workspace, **params):
    return select(read_study(workspace, "planted"), {"k": "10", "r": "4"} | params)


def curve_along(slider, chosen):
    subject = slider, chosen.fold, chosen.learner, chosen.setting
    return tuning.curve_table(*subject, tuning.steps_along(*subject)).set_index(slider)


def rewrite(workspace, domains, table=None, logits=None):
    """Replace every model's tables, or its logits, on some domains."""
    for learner in read_study(workspace, "planted").learners:
        for path in learner.folder.measurement_paths():
            what = measurement_in(path)
            if what.images.domain in domains and what.kind == "effects" and table:
                write_table(learner.folder, what, table)
            if what.images.domain in domains and what.kind == "predictions" and logits:
                old = read_predictions(path)
                write_predictions(learner.folder, what, replace(old, logits=logits(learner, old)))


def only_narrow_adapters_are_right(learner, old):
    return np.eye(3, dtype=np.float32)[(old.labels + (learner.spec.ratio != 16)) % 3]


def test_a_curve_agrees_with_the_ranking_at_each_of_its_settings(chosen):
    curve = curve_along("k", chosen)
    assert list(curve.index) == [2, 5, 10, 15, 20]
    now = ranking([chosen.pool], chosen.setting).set_index("learner")["cas"]
    for k, row in curve.iterrows():
        there = ranking([chosen.pool], Setting(k=k)).set_index("learner")
        terms = ["cas", "same_class", "other_class"]
        assert list(row[terms]) == pytest.approx(list(there.loc[chosen.learner.id, terms]))
        assert row["units"] == 3 * k
        assert row["rank_stability"] == pytest.approx(now.rank().corr(there["cas"].rank()))
    assert curve["rank_stability"].min() < 1
    assert list(curve["signal_to_noise"].notna()) == [True, True, True, False, False]
    assert "up to K = 10" in curve.at[15, "reason"]


def test_the_curve_along_r_moves_between_learners(chosen):
    curve = curve_along("r", chosen)
    narrow = chosen.by_ratio[16]
    assert curve.at[16, "cas"] == source_alignment(narrow, chosen.setting).cas != curve.at[4, "cas"]
    assert curve.at[16, "source_accuracy"] == narrow.source_accuracy()
    assert np.isnan(curve.at[16, "rank_stability"])


def test_separation_is_the_share_of_cell_pairs_in_the_right_order(workspace):
    write_study(workspace, learners=1, domains=("a", "b", "c"), drift=0.95, **SMALL)
    learner, setting = selection(workspace).learner, Setting(k=10)
    matrix = similarity_matrix(learner, "a", "b", setting)
    same, other = matrix.diagonal(), matrix[~np.eye(3, dtype=bool)]
    found = tuning.kernel_numbers(learner, setting)
    assert found["gap"] == pytest.approx(found["cas"] / np.sqrt((same.var() + other.var()) / 2))
    wins = [(s > o) + (s == o) / 2 for s in same for o in other]
    assert found["separation"] == pytest.approx(np.mean(wins)) and found["separation"] < 1


def test_the_curves_ignore_held_out_data(workspace, chosen):
    before = curve_along("r", chosen).to_json()
    other = synthetic_table(seed=9, noise=5, **SMALL)
    rewrite(workspace, ["sketch"], other, only_narrow_adapters_are_right)
    assert curve_along("r", selection(workspace)).to_json() == before
    rewrite(workspace, ["art"], other, only_narrow_adapters_are_right)
    assert curve_along("r", selection(workspace)).to_json() != before


def test_the_command_and_the_saved_default_give_the_same_ranking(workspace, chosen, cas):
    chosen = selection(workspace, k="7", epsilon="1e-05", kernel="random_walk")
    expected = list(ranking(chosen.fold.pools, chosen.setting)["cas"])
    typed = shlex.split(tuning.rank_command("planted", chosen.fold.name, chosen.setting))[1:]
    assert [row["cas"] for row in cas(*typed, "--json").json] == pytest.approx(expected)
    tuning.save_default(chosen.study.folder, chosen.setting)
    assert [row["cas"] for row in cas("rank", "planted", "--json").json] == pytest.approx(expected)
