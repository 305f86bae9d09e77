"""The circuit score that can compare architectures."""

import math
from itertools import combinations, product

import numpy as np
import pytest

from cas_core.circuits.similarity import alignment
from cas_core.errors import Undefined
from cas_core.ranking.scores import score_names
from cas_core.ranking.variants import SHARE, _without_heads, fair_cas, fair_similarity
from cas_core.settings.measurements import FAIR_EFFECT
from cas_core.study.measurements import read_table
from cas_core.study.reader import read_study
from tests.support.studies import write_study
from tests.support.tables import synthetic_table


def plain_similarity(first, second):
    def circuit(effects):
        strongest = sorted(range(len(effects)), key=lambda unit: -abs(effects[unit]))
        kept = {u: float(effects[u]) for u in strongest[: math.ceil(SHARE * len(effects))]}
        return {u: x / (math.hypot(*kept.values()) or 1) for u, x in kept.items()}

    found = np.zeros((len(first[0]), len(second[0])))
    for (i, j), (rows, columns) in product(
        np.ndindex(found.shape), zip(first, second, strict=True)
    ):
        a, b = circuit(rows[i]), circuit(columns[j])
        found[i, j] += len(rows[i]) * sum(a[u] * b[u] for u in a.keys() & b.keys())
    return found / sum(len(rows[0]) for rows in first)


def domains(widths, seed=0, classes=5):
    rng = np.random.default_rng(seed)
    shared = [rng.normal(size=(classes, width)) for width in widths]
    return [[x + 0.5 * rng.normal(size=x.shape) for x in shared] for _ in range(2)]


@pytest.mark.parametrize("seed", range(3))
def test_it_equals_a_plain_implementation(seed):
    first, second = domains((3, 13, 29), seed)
    first[1][2] = 0
    np.testing.assert_allclose(fair_similarity(first, second), plain_similarity(first, second))
    np.testing.assert_allclose(fair_similarity(second, second).diagonal(), 1)


def test_width_does_not_move_it():
    def score(widths):
        return alignment(fair_similarity(*domains(widths, classes=7))).cas

    assert score((128,) * 3) == pytest.approx(score((512,) * 3), abs=0.03)


def test_heads_are_left_out():
    table = synthetic_table(classes=3, widths=(9,), heads=4)
    assert [effects.shape for effects in _without_heads(table)] == [(3, 9)]


def test_a_run_measures_it_on_the_sources_alone(demo_workspace):
    study = read_study(demo_workspace, "demo")
    learner = study.learners[0]
    screens = {m: read_table(x.path) for m, x in learner.files.items() if m.kind == "screen"}
    assert {(m.images.domain, m.extraction.effect) for m in screens} == {
        (source, FAIR_EFFECT) for source in learner.fold.sources
    }
    effects = [
        [(x * t.counts[:, :, None]).sum(0) / t.counts.sum(0)[:, None] for x in t.nodes]
        for t in screens.values()
    ]
    wanted = np.mean([alignment(plain_similarity(*two)).cas for two in combinations(effects, 2)])
    assert fair_cas(learner) == pytest.approx(wanted, abs=1e-5)
    assert "cas_fair" in score_names(study.learners)
    assert learner.effects == ("logit",)


def test_a_study_from_before_it_says_how_to_measure_it(workspace):
    write_study(workspace, classes=3, learners=1)
    learners = read_study(workspace, "planted").learners
    assert "cas_fair" not in score_names(learners)
    with pytest.raises(Undefined, match="cas extend"):
        fair_cas(learners[0])
