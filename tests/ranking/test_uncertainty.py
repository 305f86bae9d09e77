from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from cas_core.circuits.kernels.registry import similarity
from cas_core.circuits.similarity import alignment
from cas_core.errors import Undefined
from cas_core.ranking.certainty import cas_interval, inversion_bounds, rank_intervals, replicates
from cas_core.settings.measurements import Setting
from cas_core.study.effects import prune
from tests.support.tables import synthetic_table


def sources(domains=2, classes=7, width=24, k=8, **options):
    return [
        synthetic_table(classes, (width,) * 3, 2 * k, domain=domain, **options)
        for domain in range(domains)
    ]


def cas(tables, k=8, groups=None):
    circuits = [prune(table, k, 1e-4, groups) for table in tables]
    return np.mean([alignment(similarity("treelet", *x)).cas for x in combinations(circuits, 2)])


def test_a_replicate_is_cas_without_one_group():
    tables = sources(3)
    found = replicates(tables, Setting(k=8))
    expected = [cas(tables, groups=np.delete(range(4), group)) for group in range(4)]
    assert_allclose(found.sum(axis=1), expected)


def test_on_a_plain_mean_it_is_students_interval():
    values = np.array([0.31, 0.4, 0.38, 0.45])
    left_out = (values.sum() - values)[:, None] / 3
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    assert cas_interval(values.mean(), left_out, 0.9) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("draws", "domains", "classes", "width", "k", "noise"),
    [
        (80, 2, 7, 24, 8, 1.5),
        *(
            pytest.param(300, *case, marks=pytest.mark.acceptance)
            for case in [(2, 2, 24, 8, 0.5), (2, 7, 128, 30, 0.7), (3, 7, 24, 8, 0.5)]
        ),
    ],
)
def test_intervals_cover_at_about_their_rate(draws, domains, classes, width, k, noise):
    scores, intervals = [], []
    for sample in range(draws):
        tables = sources(domains, classes, width, k, drift=0.2, noise=noise, sample=sample)
        scores.append(cas(tables, k))
        intervals.append(cas_interval(scores[-1], replicates(tables, Setting(k=k))))
    low, high = np.transpose(intervals)
    coverage = np.mean((low <= np.mean(scores)) & (np.mean(scores) <= high))
    width_ratio = np.mean(high - low) / (2 * 1.96 * np.std(scores))
    print(f"coverage {coverage:.3f}, {width_ratio:.2f} times the ideal width")
    assert coverage >= 0.92
    assert width_ratio < 1.5


def test_rank_intervals_cover_and_equal_learners_are_tied():
    """Each model's effects are a plain mean, with a large error that all of them share."""
    rng = np.random.default_rng(0)
    truth = np.array([0.6, 0.5, 0.5, 0.49, 0.4])
    ties, covered = [], []
    for _ in range(400):
        groups = truth[:, None, None] / 7 + rng.normal(0, 0.1, (4, 7))
        groups += rng.normal(0, 0.003, (5, 4, 7))
        shares = (groups.sum(axis=1, keepdims=True) - groups) / 3
        ranks = rank_intervals(groups.mean(axis=1).sum(axis=1), list(shares))
        assert (ranks.best[0], ranks.worst[0], ranks.best[4]) == (1, 1, 5)
        assert (ranks.worst - ranks.best == ranks.tied.sum(axis=1)).all()
        ties.append(ranks.tied[1, 2])
        covered.append(ranks.best[3] <= 4 <= ranks.worst[3])
    assert 0.92 <= np.mean(ties) <= 0.98
    assert np.mean(covered) >= 0.95


def test_a_copy_is_tied_and_a_pool_of_one_has_rank_one():
    shares = replicates(sources(), Setting(k=8))
    assert rank_intervals([0.4, 0.4], [shares, shares]).tied.tolist() == [[0, 1], [1, 0]]
    assert rank_intervals([0.4], [shares])[:2] == ([1], [1])


def test_a_class_without_images_is_left_out_of_the_interval():
    assert not replicates(sources(classes=3, images=[0, 8, 8]), Setting(k=8))[:, 0].any()


@pytest.mark.parametrize(
    ("options", "k", "reason"),
    [({"domains": 1}, 8, "two source"), ({}, 9, "up to K = 8"), ({"images": 7}, 8, "8 images")],
)
def test_a_missing_interval_says_why(options, k, reason):
    with pytest.raises(Undefined, match=reason):
        replicates(sources(**options), Setting(k=k))


@pytest.mark.parametrize("domains", [3, 5])
def test_the_inversion_bound_is_chebyshevs_with_the_jackknife(domains):
    pairs = list(combinations(range(domains), 2))
    pair_cas = np.random.default_rng(0).normal([[0.5], [0.3], [0.3]], 0.03, (3, len(pairs)))
    bounds = inversion_bounds(pair_cas, domains)
    for i, j in combinations(range(3), 2):
        difference = pair_cas[i] - pair_cas[j]
        without = [difference[[d not in pair for pair in pairs]].mean() for d in range(domains)]
        expected = min(1, (domains - 1) * np.var(without) / difference.mean() ** 2)
        assert bounds[i, j] == bounds[j, i] == pytest.approx(expected)


def test_two_domains_give_no_inversion_bound():
    with pytest.raises(Undefined, match="three source domains"):
        inversion_bounds([[0.4], [0.3]], 2)
