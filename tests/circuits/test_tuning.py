import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cas_core.circuits import tuning
from cas_core.circuits import tuning as probes
from cas_core.circuits.similarity import circuits_of, source_alignment
from cas_core.circuits.suggestion import Advisor, choose_epsilon, choose_k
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
    return select(read_study(workspace, "planted"), {"k": "10"} | params)


def subject(chosen):
    return chosen.fold, chosen.learner, chosen.setting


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
    curve = tuning.along_k(*subject(chosen)).table().set_index("k")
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
    curve = tuning.along_ratio(*subject(chosen)).table().set_index("r")
    narrow = chosen.by_ratio[16]
    assert curve.at[16, "cas"] == source_alignment(narrow, chosen.setting).cas != curve.at[4, "cas"]
    assert curve.at[16, "source_accuracy"] == narrow.source_accuracy()
    assert np.isnan(curve.at[16, "rank_stability"])


def test_the_map_holds_the_curve_along_epsilon(chosen):
    grid = tuning.k_epsilon_map(chosen.learner, chosen.setting).table()
    curve = tuning.along_epsilon(*subject(chosen)).table()
    columns = ["epsilon", "cas", "edges"]
    pd.testing.assert_frame_equal(
        grid[grid["k"] == 10][columns].reset_index(drop=True), curve[columns]
    )
    assert curve["edges"].is_monotonic_decreasing and curve["edges"].iloc[-1] == 0


def test_separation_is_the_share_of_cell_pairs_in_the_right_order(workspace):
    write_study(workspace, learners=1, domains=("a", "b", "c"), drift=0.95, **SMALL)
    chosen = selection(workspace)
    sweep = tuning.by_kernel(chosen.learner, chosen.setting, ["treelet", "random_walk"])
    for row in sweep.table().itertuples():
        same, other = probes.source_cells(chosen.learner, Setting(k=10, kernel=row.kernel))
        assert row.gap == pytest.approx(row.cas / np.sqrt((same.var() + other.var()) / 2))
        wins = [(s > o) + (s == o) / 2 for s in same for o in other]
        assert row.separation == pytest.approx(np.mean(wins)) and row.separation < 1


def test_a_sweep_lists_all_its_work_and_a_slow_kernel_costs_more(chosen):
    sweep = tuning.along_k(*subject(chosen))
    slow = tuning.along_k(chosen.fold, chosen.learner, Setting(k=10, kernel="transport"))
    costs = [probes.seconds(each.probes, chosen.learner, chosen.setting) for each in (sweep, slow)]
    assert 0 < 5 * costs[0] < costs[1]
    assert probes.pending(sweep.probes)
    sweep.table()
    assert not probes.pending(sweep.probes)


def test_the_suggestion_and_the_curves_ignore_held_out_data(workspace, chosen):
    def results():
        chosen = selection(workspace)
        return Advisor(*subject(chosen)).suggest(), tuning.along_ratio(
            *subject(chosen)
        ).table().to_json()

    before = results()
    other = synthetic_table(seed=9, noise=5, **SMALL)
    rewrite(workspace, ["sketch"], other, only_narrow_adapters_are_right)
    assert selection(workspace).learner.target_accuracy() == 0
    assert results() == before

    # The same change to the sources is noticed.
    rewrite(workspace, ["art", "cartoon", "photo"], other, only_narrow_adapters_are_right)
    after = results()[0]
    assert (before[0].ratio, after.ratio) == (4, 16)
    assert after.reasons["K"] != before[0].reasons["K"]


def test_the_suggestion_is_the_same_wherever_the_sliders_stand(workspace, chosen):
    moved = selection(workspace, k="3", epsilon="0.1", r="16")
    assert Advisor(*subject(moved)).suggest() == Advisor(*subject(chosen)).suggest()


def test_coverage_is_the_circuits_share_of_the_squared_effects(chosen):
    shares = [
        (kept**2).sum(axis=1) / (nodes.mean(axis=0) ** 2).sum(axis=1)
        for source in chosen.fold.sources
        for kept, nodes in zip(
            circuits_of(chosen.learner, source, chosen.setting).effects,
            chosen.learner.table(source).nodes,
            strict=True,
        )
    ]
    found = probes.coverage(chosen.learner, chosen.setting)["coverage"]
    assert found == pytest.approx(np.mean(shares), rel=1e-4)


def test_the_suggestion_never_reads_cas(chosen, monkeypatch):
    monkeypatch.delattr(type(chosen.learner), "matrix")
    assert Advisor(*subject(chosen)).suggest().setting.k in (2, 5, 10)


@pytest.mark.parametrize(
    ("coverage", "clarity", "k", "reason"),
    [
        ((0.5, 0.85, 0.9, 0.99), (9, 3, 3.8, 4), 20, "smallest within 10% of the best (4.0)"),
        ((0.5, 0.85, 0.9, 0.99), (9, -0.1, -0.5, -0.9), 10, "holds 85%"),
        ((0.2, 0.3, 0.4, 0.9), (1, 2, 3), 20, "holds 40.0% of the effect, short"),
        ((0.5, 0.85, 0.9, 0.99), (), 10, "Too few images."),
    ],
)
def test_the_choice_of_k(coverage, clarity, k, reason):
    ks = (5, 10, 20, 40)
    by_k = {
        k: {"coverage": c, "reason": "Too few images."} for k, c in zip(ks, coverage, strict=True)
    }
    for each, value in zip(ks, clarity, strict=False):
        by_k[each]["signal_to_noise"] = value
    assert choose_k(by_k)[0] == k and reason in choose_k(by_k)[1]


def test_the_choice_of_epsilon(chosen):
    assert choose_epsilon({1e-4: 0.999, 1e-3: 0.96, 1e-2: 0.5})[0] == 1e-3
    assert choose_epsilon({1e-4: 0.9})[0] == 0
    setting = Advisor(*subject(chosen)).suggest().setting
    whole, cut = (
        circuits_of(chosen.learner, "art", s) for s in (setting.replace(epsilon=0), setting)
    )
    assert cut.edge_counts.sum() < whole.edge_counts.sum()
    assert all(
        (a**2).sum() > 0.9 * (b**2).sum() for a, b in zip(cut.weights, whole.weights, strict=True)
    )


def test_the_command_and_the_saved_default_give_the_same_ranking(workspace, chosen, cas):
    chosen = selection(workspace, k="7", epsilon="1e-05", kernel="random_walk")
    expected = list(ranking(chosen.fold.pools, chosen.setting)["cas"])
    typed = shlex.split(tuning.rank_command("planted", chosen.fold.name, chosen.setting))[1:]
    assert [row["cas"] for row in cas(*typed, "--json").json] == pytest.approx(expected)
    tuning.save_default(chosen.study.folder, chosen.setting)
    assert [row["cas"] for row in cas("rank", "planted", "--json").json] == pytest.approx(expected)
