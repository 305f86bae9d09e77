"""Scores, ties and back-tests on a study with planted results."""

import shutil
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import confusion_matrix

from cas_core.circuits.domains import along_domains
from cas_core.circuits.similarity import mean_matrix
from cas_core.data.splits import image_set
from cas_core.errors import Undefined
from cas_core.metrics import accuracy as accuracy_of
from cas_core.ranking import backtest
from cas_core.ranking.cautions import cautions
from cas_core.ranking.certainty import inversions
from cas_core.ranking.scores import SCORES, Scoring, score_names, scored
from cas_core.ranking.table import full_ranking, ranking
from cas_core.settings.measurements import Measurement, Setting
from cas_core.study.measurements import Predictions, write_predictions
from cas_core.study.pools import series_of
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from experiments.signals import signal_backtest
from tests.support.studies import write_study

SETTING = Setting(k=8)
SMALL = {"k_max": 16, "widths": (32, 32, 32)}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("evidence"))
    targets = ("art", "photo", "sketch", None)
    write_study(workspace, learners=8, targets=targets, ratios=(16,), **SMALL)
    return read_study(workspace, "planted")


def planted(workspace, **options):
    write_study(workspace, **SMALL | options)
    return read_study(workspace, "planted")


def measurement(learner, kind, domain):
    images = image_set(learner.fold, domain)
    return next(m for m in learner.files if (m.kind, m.images) == (kind, images))


def test_rho_and_regret_equal_those_worked_out_from_the_ranking(study):
    pool = study.fold("sketch").pools[0]
    ranked = full_ranking(study, [pool], SETTING)
    rows = backtest.backtest([pool], SETTING).set_index("score")
    for score in ("cas", "source_accuracy", "recommended"):
        accuracy, first = ranked["target_accuracy"], ranked[score] == ranked[score].max()
        assert rows.loc[score, "spearman"] == pytest.approx(spearmanr(ranked[score], accuracy)[0])
        assert rows.loc[score, "regret"] == pytest.approx(accuracy.max() - accuracy[first].mean())
    assert set(rows.index[rows["needs_target"]]) == {"atc", "aline_d", "projnorm", "nuclear_norm"}
    assert "--projnorm" in rows.loc["projnorm", "reason"]


def test_within_an_objective_pools_of_two_give_a_reason_in_place_of_rho(study):
    rows = backtest.backtest(study.fold("sketch").pools[:1], SETTING, "objective")
    rows = rows[rows["score"] == "cas"]
    assert rows["within"].tolist() == ["coral", "dann", "erm", "irm"]
    assert rows["spearman"].isna().all() and rows["regret"].notna().all()
    assert rows["reason"].str.contains("at least three").all()


def test_constant_scores_give_a_reason_in_place_of_rho(workspace):
    rows = backtest.backtest(planted(workspace, silent=True).pools, SETTING).set_index("score")
    assert np.isnan(rows.loc["cas", "spearman"])
    assert "is the same" in rows.loc["cas", "reason"]


def test_a_study_that_holds_nothing_out_has_no_back_test(study):
    with pytest.raises(Undefined, match="--target all"):
        backtest.backtest(study.fold("none").pools, SETTING)


def test_the_summary_averages_over_held_out_domains(study):
    like = series_of(study.pools)[0]
    rows = backtest.backtest(like, SETTING)
    cas = rows[rows["score"] == "cas"]
    assert [pool.ratio for pool in like] == [4] * 4
    assert backtest.summary(rows).loc["cas"].tolist() == pytest.approx(
        [*cas["spearman"], *cas[["spearman", "spearman_within_backbone", "regret"]].mean()]
    )


def test_no_source_only_score_needs_a_held_out_file(study, workspace):
    shutil.copytree(study.folder.path, workspace.study("planted").path)
    for learner in read_study(workspace, "planted").fold("sketch").learners:
        for what in learner.files:
            if what.images.domain == "sketch":
                learner.folder.measurement_path(what).unlink()
    whole, bare = (
        Scoring(each.fold("sketch").pools[0].learners, SETTING, "sketch")
        for each in (study, read_study(workspace, "planted"))
    )
    for name in score_names(whole.learners):
        values = scored(bare, name)["value"]
        if SCORES[name].needs_target:
            assert values.isna().all(), name
        else:
            assert values.tolist() == scored(whole, name)["value"].tolist(), name


def test_asking_every_source_gives_the_whole_cas_its_rho(study):
    pools = study.fold("sketch").pools[:1]
    curve = backtest.by_source_count(pools, SETTING)
    whole = backtest.backtest(pools, SETTING).set_index("score").loc["cas", "spearman"]
    assert curve["domains"].tolist() == [1, 2, 3]
    assert curve["spearman"].iloc[-1] == pytest.approx(whole)


def test_an_estimate_comes_from_the_other_folds_alone(study):
    like, pool = series_of(study.pools)[0], study.fold("sketch").pools[0]
    others = ranking([p for p in like if p.target in ("art", "photo")], SETTING)
    line = np.polyfit(others["cas"], others["target_accuracy"], 1)
    found = backtest.estimates(pool, like, SETTING, "cas")
    assert found["estimate"].tolist() == pytest.approx(np.polyval(line, found["value"]))
    assert 0 < found["error"].iloc[0] < 0.2


def test_ties_are_mutual_and_intervals_hold_their_score(study):
    rows = full_ranking(study, study.fold("sketch").pools[:1], SETTING).set_index("learner")
    assert ((rows["cas_low"] < rows["cas"]) & (rows["cas"] < rows["cas_high"])).all()
    assert ((rows["best_rank"] <= rows["rank"]) & (rows["rank"] <= rows["worst_rank"])).all()
    tied = rows["tied_with"]
    pairs = [(b in tied[a], a in tied[b]) for a, b in combinations(rows.index, 2)]
    assert set(pairs) == {(True, True), (False, False)}


def test_two_sources_give_intervals_but_no_statistics_across_domains(workspace):
    study = planted(workspace, domains=("a", "b", "c"))
    (pool,) = study.pools
    rows = full_ranking(study, [pool], SETTING)
    assert rows[["cas", "cas_low", "best_rank"]].notna().all(axis=None)
    with pytest.raises(Undefined, match="three source domains"):
        inversions(pool, SETTING)


def test_a_k_too_large_for_intervals_says_so(study):
    rows = full_ranking(study, study.fold("sketch").pools[:1], Setting(k=12))
    assert rows["cas"].notna().all() and rows["cas_low"].isna().all()
    assert rows["interval_reason"].str.contains("12").all()


def test_rank_stays_in_cas_order_whatever_orders_its_rows(study, cas):
    flags = ("planted", "--target", "sketch", "--k", 8, "--json")
    flags += ("--workspace", study.workspace.path)
    default, other = (cas("rank", *flags, *by).json[:8] for by in ((), ("--by", "Nuclear norm")))
    assert [row["rank"] for row in default] == list(range(1, 9))
    norms = [row["nuclear_norm"] for row in other]
    assert norms == sorted(norms, reverse=True)
    assert "Did you mean 'cka'" in cas("rank", *flags, "--by", "ckaa").mistake


def test_backtest_prints_the_agreed_keys(study, cas):
    flags = ("planted", "--k", 8, "--workspace", study.workspace.path)
    rows = cas("backtest", *flags, "--json").json
    assert {"score", "pool", "target", "spearman", "regret"} <= rows[0].keys()
    assert all((row["spearman"] is None) == bool(row["reason"]) for row in rows)
    assert "mean regret" in cas("backtest", *flags).out


def test_naming_the_largest_class_of_95_4_1_is_warned_of(workspace):
    (learner,) = planted(workspace, classes=3, learners=1).learners
    assert cautions(learner) == []
    labels = np.repeat([0, 1, 2], [95, 4, 1])
    always = Predictions(np.arange(100), labels, np.tile(np.float32([1, 0, 0]), (100, 1)))
    for source in learner.fold.sources:
        write_predictions(learner.folder, measurement(learner, "predictions", source), always)
    (learner,) = read_study(workspace, "planted").learners
    assert accuracy_of(learner.confusion(*learner.fold.sources))[:2] == pytest.approx((0.95, 1 / 3))
    assert "no better than always naming the largest class" in cautions(learner)[0]


@pytest.mark.parametrize(("recall", "warned"), [(0.85, False), (0.5, True)])
def test_circuits_that_do_not_suffice_are_warned_of(workspace, recall, warned):
    (learner,) = planted(workspace, classes=3, learners=1).learners
    arrays = {
        "circuit.recall": np.full(3, recall),
        "full.recall": np.full(3, 0.9),
        "k": np.array(8),
    }
    arrays |= {f"{part}.false_positive_rate": np.full(3, 0.1) for part in ("circuit", "full")}
    for source in learner.fold.sources:
        check = Measurement(
            **dict(measurement(learner, "effects", source)) | {"kind": "sufficiency"}
        )
        learner.folder.write_measurement(check, arrays)
    (learner,) = read_study(workspace, "planted").learners
    assert any("not sufficient" in caution for caution in cautions(learner)) == warned


def test_drift_is_held_against_recall_and_entanglement_against_confusions(study):
    learner = study.fold("sketch").learners[0]
    found, matrix = learner.predictions("sketch"), mean_matrix(learner, SETTING)
    shares = confusion_matrix(found.labels, found.logits.argmax(axis=1), normalize="true")
    same = np.eye(7, dtype=bool)
    rho = signal_backtest([learner], SETTING).set_index("signal")["spearman"]
    assert rho["source_drift"] == pytest.approx(spearmanr(matrix[same], shares[same])[0])
    assert rho["entanglement"] == pytest.approx(spearmanr(matrix[~same], shares[~same])[0])


def test_a_series_of_domains_starts_at_full_similarity(study):
    curve = along_domains(study.learners[0], ["photo", "art", "sketch"], SETTING)
    assert curve["step"].tolist() == ["photo", "art", "sketch"]
    assert curve["same_class"][0] == pytest.approx(1)
    assert (curve["same_class"][1:] < 0.99).all()
