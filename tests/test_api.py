from itertools import combinations

import numpy as np
import pytest

import cas_core

SOURCES = ("collage", "handwritten", "printed")


@pytest.fixture
def study(demo_workspace):
    return cas_core.open_study("demo", demo_workspace.path)


def test_the_public_names_are_these_and_no_more():
    assert cas_core.__all__ == ["CasError", "Study", "add_model", "load_model", "open_study"]


def test_cas_is_the_mean_over_source_pairs_of_diagonal_minus_the_rest(study):
    for row in study.ranking(k=12).itertuples():
        scores = []
        for pair in combinations(SOURCES, 2):
            matrix = study.matrix(row.learner, *pair, k=12).to_numpy()
            diagonal = np.eye(len(matrix), dtype=bool)
            scores.append(matrix[diagonal].mean() - matrix[~diagonal].mean())
        assert row.cas == pytest.approx(np.mean(scores))


def test_each_pool_is_in_cas_order(study):
    for _, pool in study.ranking().groupby("pool"):
        assert pool["cas"].is_monotonic_decreasing
        assert pool["rank"].tolist() == list(range(1, len(pool) + 1))


def test_a_notebook_gets_the_numbers_of_the_command_line(study, cas, demo_workspace):
    flags = ("--k", 9, "--kernel", "random_walk", "--json", "--workspace", demo_workspace.path)
    ranking = study.ranking("street", k=9, kernel="random_walk")
    assert [row["cas"] for row in cas("rank", "demo", *flags).json] == ranking["cas"].tolist()
    where = (ranking["learner"][0], "printed", "street")
    matrix = study.matrix(*where, k=9, kernel="random_walk")
    assert cas("matrix", "demo", *where, *flags).json["matrix"] == matrix.to_numpy().tolist()


def test_a_circuit_follows_k_and_epsilon(study):
    where = ("convnet-erm-r4", "printed", "digit 1")
    graph = study.circuit(*where, k=5, epsilon=0)
    weights = np.abs([weight for *_, weight in graph.edges(data="weight")])
    pruned = study.circuit(*where, k=5, epsilon=float(np.median(weights)))
    assert len(graph) == len(pruned) == 15
    assert pruned.number_of_edges() == (weights > np.median(weights)).sum() > 0


def test_unknown_names_offer_the_nearest(study, demo_workspace):
    with pytest.raises(cas_core.CasError, match="Did you mean 'demo'"):
        cas_core.open_study("dmo", demo_workspace.path)
    with pytest.raises(cas_core.CasError, match="Did you mean 'printed'"):
        study.matrix("convnet-erm-r4", "print", "street")
    with pytest.raises(cas_core.CasError, match="2 learners start with"):
        study.matrix("convnet-erm", "printed", "street")
