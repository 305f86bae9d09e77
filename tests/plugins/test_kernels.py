"""A user's kernel, on every surface."""

import numpy as np
import pytest

from cas_core import open_study, register_kernel
from cas_core.circuits.tuning import save_default
from cas_core.settings.plugins import forget_plugins
from tests.support.apps import said, table
from tests.support.browser import ROOT

EXAMPLE = ("--plugin", ROOT / "examples" / "jaccard_kernel.py")
JACCARD = ("--kernel", "jaccard", "--k", 3, *EXAMPLE)


def jaccard(first, second):
    """Σ min / Σ max of the signed shares, over the union."""

    def overlap(ours, theirs):
        both = np.array([[x.get(key, 0) for key in ours | theirs] for x in (ours, theirs)])
        parts = np.hstack([both, -both]).clip(0) / abs(both).sum(axis=1, keepdims=True)
        return parts.min(axis=0).sum() / parts.max(axis=0).sum()

    nodes = (dict(each.nodes(data="effect")) for each in (first, second))
    edges = ({(u, v): w for u, v, w in each.edges(data="weight")} for each in (first, second))
    return (overlap(*nodes) + overlap(*edges)) / 2


def test_the_example_gives_the_matrix_the_ranking_and_the_report(planted, cas, tmp_path):
    study, model = open_study("planted"), planted.learners[0]
    ours, theirs = ([study.circuit(model.id, d, c, k=3) for c in model.classes] for d in "ab")
    expected = np.array([[jaccard(one, other) for other in theirs] for one in ours])
    matrix = cas("matrix", "planted", model.id, "a", "b", "--json", *JACCARD).json["matrix"]
    assert matrix == pytest.approx(expected, abs=1e-6)

    rows = {row["learner"]: row for row in cas("rank", "planted", "--json", *JACCARD).json}
    same = np.eye(5, dtype=bool)
    gap = expected[same].mean() - expected[~same].mean()
    assert rows[model.id]["cas"] == pytest.approx(gap, abs=1e-6)
    assert cas("backtest", "planted", "--json", *JACCARD).json[1]["learners"] == 3
    assert cas("report", "planted", "-o", tmp_path / "r.html", "--no-images", *JACCARD).status == 0
    assert "jaccard" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda one, other: 1 / 0, "ZeroDivisionError"),
        (lambda one, other: 7, "it gave 7"),
        (lambda one, other: np.nan, "it gave nan"),
        (lambda one, other: one.clear(), "Frozen"),
    ],
)
def test_a_fault_is_the_reason_and_the_accuracies_stay(planted, cas, kernel, cause):
    register_kernel("mine")(kernel)
    for row in cas("rank", "planted", "--kernel", "mine", "--json").json:
        assert row["cas"] is None and row["source_accuracy"] > 0
        assert row["reason"].startswith("The kernel 'mine' failed") and cause in row["reason"]


@pytest.mark.acceptance
def test_pages_offer_it_and_name_one_that_fails(planted, workspace, cas, run_page):
    cas("list", *EXAMPLE)
    register_kernel("broken")(lambda one, other: 1 / 0)
    app = run_page(workspace, "Tune", k=3, kernel="jaccard", view="Kernels")
    assert {"Treelet", "Weighted Jaccard"} <= set(table(app, "kernels")["label"])
    assert "The kernel 'broken' failed" in said(app)


def test_an_edited_file_is_never_served_from_the_disk(planted, cas, plugin):
    for value in (0.25, 0.5):
        file = plugin(f"import cas_core\ncas_core.register_kernel('mine')(lambda a, b: {value})")
        rows = cas("rank", "planted", "--kernel", "mine", "--plugin", file, "--json").json
        assert {row["same_class"] for row in rows} == {value}
        forget_plugins()


@pytest.mark.acceptance
def test_a_study_whose_default_it_is_opens_without_it(planted, workspace, cas, run_page):
    plain = cas("rank", "planted", "--json").json
    register_kernel("mine")(lambda one, other: 0.5)
    save_default(planted.folder, planted.setting(kernel="mine"))
    assert cas("rank", "planted", "--json").json[0]["same_class"] == 0.5
    forget_plugins()
    assert cas("rank", "planted", "--json").json == plain
    assert "gives way to the treelet" in said(run_page(workspace, "Ranking"))
