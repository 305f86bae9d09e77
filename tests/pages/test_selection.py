import numpy as np
import pytest

from cas_core.circuits.drift import Drift
from cas_core.circuits.similarity import similarity_matrix
from cas_core.estimates.class_report import class_report
from cas_core.estimates.repair import make_repair
from cas_core.ranking.choice import model_to_take
from cas_core.settings.measurements import Setting
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace
from pages.parts.selection import select
from tests.support.studies import write_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("selection"))
    shape = {"widths": (32, 32), "drift": {5: 0.8}}
    write_study(workspace, targets=("art", "sketch"), learners=3, ratios=(16,), **shape)
    return read_study(workspace, "planted")


def test_the_default_is_the_model_to_take_and_its_worst_class(study):
    chosen = select(study, {})
    assert chosen.learner.id == model_to_take(study).id
    assert (
        chosen.cls == class_report(study, chosen.learner, chosen.domain).classes["recall"].idxmin()
    )


def test_on_the_sources_alone_the_class_is_the_one_that_drifts_most(study):
    chosen = select(study, {"domain": "none"})
    assert chosen.cls == 5
    cells = {
        p: similarity_matrix(chosen.learner, *p, Setting())[5, 5]
        for p in chosen.learner.source_pairs
    }
    assert chosen.pair == min(cells, key=cells.get)


def test_any_chain_of_changes_gives_a_link_that_brings_it_back(study):
    rng, chosen = np.random.default_rng(0), select(study, {})
    for _ in range(200):
        first, second = rng.choice(chosen.domains, 2, replace=False)
        changes = [
            {"target": rng.choice(["art", "sketch"])},
            {"domain": rng.choice(["art", "sketch", "none"])},
            {"learner": rng.choice(list(chosen.labels))},
            {"r": rng.choice([2, 4, 16])},
            {"cls": rng.choice(chosen.classes), "other": rng.choice(chosen.classes)},
            {"first": first, "second": second},
            {"k": rng.integers(1, 30), "epsilon": rng.choice([0, 3e-5])},
        ]
        chosen = select(study, chosen.changed(**changes[rng.integers(len(changes))]))
        assert not chosen.stale
        assert select(study, chosen.params).params == chosen.params


def test_another_fold_keeps_the_learners_twin_and_the_class(study):
    coral = next(x for x in study.fold("art").learners if x.spec.objective == "coral")
    chosen = select(study, {"learner": coral.id, "cls": "horse", "k": "7"})
    moved = select(study, chosen.changed(target="sketch"))
    assert (moved.learner.target, moved.learner.spec) == ("sketch", coral.spec)
    assert (moved.classes[moved.cls], moved.setting.k) == ("horse", 7)


def test_a_domain_opens_its_fold_and_is_carried_only_where_it_is_new(study):
    chosen = select(study, {"domain": "sketch"})
    assert (chosen.fold.target, chosen.domain, chosen.params["domain"]) == ("sketch",) * 3
    moved = select(study, chosen.changed(target="art"))
    assert (moved.domain, moved.params.get("domain")) == ("art", None)
    assert select(study, {"domain": "none"}).domain is None


def test_labels_name_only_what_differs(study):
    assert set(select(study, {}).labels.values()) == {"ERM", "IRM", "CORAL", "ERM · r = 16"}


def test_a_sources_drift_is_its_mean_against_the_other_sources_alone(study):
    learner, setting = study.fold("sketch").learners[0], Setting(k=10)
    diagonals = [
        similarity_matrix(learner, "cartoon", other, setting).diagonal()
        for other in ("art", "photo")
    ]
    found = Drift(learner, setting, second="cartoon")
    np.testing.assert_allclose(found.drift, 1 - np.mean(diagonals, axis=0), atol=1e-6)


def test_a_repaired_model_is_chosen_like_any_other_but_ranked_nowhere(workspace):
    write_study(workspace, learners=2, widths=(32, 32), features=True, weights=True, assessed="new")
    study = read_study(workspace, "planted")
    parent = study.learners[1]
    made = make_repair(study, parent, "sketch")
    chosen = select(read_study(workspace, "planted"), {"learner": made, "domain": "sketch"})
    assert (chosen.learner.id, chosen.domain, chosen.stale) == (made, "sketch", ())
    assert chosen.labels[made] == f"{chosen.labels[parent.id]}, repaired on sketch"
    assert select(chosen.study, chosen.params).learner.id == made
    assert [each.id for each in chosen.pool.learners] == [each.id for each in study.learners]


def test_a_study_opens_again_after_its_reader_has_been_dropped(study):
    before = select(study, {})
    afresh = StudyReader(study.workspace, study.folder)
    assert select(afresh, {}).params == before.params
