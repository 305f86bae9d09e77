from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import cas_core
from tests.support.studies import write_study

SOURCES = ("collage", "handwritten", "printed")


@pytest.fixture
def study(demo_workspace):
    return cas_core.open_study("demo", demo_workspace.path)


def test_the_public_names_are_these_and_no_more():
    registrations = ["register_kernel", "register_objective", "register_score"]
    released = ["CasError", "Study", "add_model", "load_model", "open_study"]
    assert cas_core.__all__ == [*released, *registrations, "run"]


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
    with pytest.raises(cas_core.CasError, match="2 models start with"):
        study.matrix("convnet-erm", "printed", "street")


def test_the_figures_show_the_same_numbers(study):
    where, ranking = ("convnet-erm-r4", "printed", "street"), study.ranking(k=9)
    bars = study.ranking_figure(k=9).data[0]
    assert list(bars.x) == ranking.loc[ranking["ratio"] == 4, "cas"].tolist()
    cells = study.matrix_figure(*where, k=9).data[0].z
    np.testing.assert_allclose(cells, study.matrix(*where, k=9), atol=1e-3)
    page = study.circuit_html(*where, "digit 1", k=3)
    assert all(unit in page for unit in study.circuit(where[0], "street", "digit 1", k=3))


def test_the_reference_example_runs(demo_workspace, monkeypatch, tmp_path):
    text = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
    monkeypatch.setenv("CAS_WORKSPACE", str(demo_workspace.path))
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(text.split("```python")[1].split("```")[0], names)
    assert names["matrix"].shape == (4, 4)
    assert "digit 3" in (tmp_path / "circuit.html").read_text(encoding="utf-8")


def test_cas_stays_the_papers_score_under_another_effect(workspace):
    write_study(workspace, classes=3, effects=("logit", "margin"), widths=(64, 64))
    study = cas_core.open_study("planted")
    plain, varied = (study.ranking(effect=e).set_index("learner") for e in ("logit", "margin"))
    assert varied["cas"].to_dict() == plain["cas"].to_dict() != varied["cas_margin"].to_dict()
    assert varied["cas_margin"].is_monotonic_decreasing
