import numpy as np
import pytest
from scipy.stats import spearmanr

from cas_core.errors import Undefined
from cas_core.metrics import cluster_interval, spearman


def test_equals_scipy_with_ties_and_gaps():
    x, y = np.random.default_rng(0).integers(5, size=(2, 30)).astype(float)
    x[3], y[7] = np.nan, np.nan
    found = spearman(x, x + y)
    assert found.rho == pytest.approx(spearmanr(x, x + y, nan_policy="omit").statistic)
    assert found.n == 28


@pytest.mark.parametrize(("learners", "pearson"), [(12, 0), (12, 0.9), (24, 0.5), (48, 0.8)])
def test_the_interval_covers_at_about_its_rate(learners, pearson):
    draws = np.random.default_rng(0).multivariate_normal(
        [0, 0], [[1, pearson], [pearson, 1]], (400, learners)
    )
    truth = 6 / np.pi * np.arcsin(pearson / 2)
    found = [spearman(*draw.T) for draw in draws]
    assert 0.92 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.99


def test_a_perfect_order_of_a_few_is_not_certain():
    assert spearman([1, 2, 3], [1, 2, 3])[:3] == pytest.approx((1, -1, 1))
    four = spearman([1, 2, 3, 4], [1, 2, 3, 4])
    assert four.low < 0 < four.high == pytest.approx(1)


@pytest.mark.parametrize(
    ("scores", "outcomes", "reason"),
    [
        ([1, 2], [1, 2], "at least three"),
        ([1, 2, None], [1, 2, 3], "at least three"),
        ([1, 1, 1], [1, 2, 3], "Every score"),
        ([1, 2, 3], [1, 1, 1], "Every outcome"),
    ],
)
def test_a_reason_stands_in_for_rho(scores, outcomes, reason):
    with pytest.raises(Undefined, match=reason):
        spearman(scores, outcomes)


def test_the_interval_over_clusters_equals_a_plain_bootstrap_and_is_wider(monkeypatch):
    monkeypatch.setattr("cas_core.metrics._BOOTSTRAP_DRAWS", 200)
    rng = np.random.default_rng(1)
    clusters = np.repeat(range(6), [3, 5, 7, 11, 2, 13])
    x, y = (rng.normal(size=(2, 6))[:, clusters] + 0.2 * rng.normal(size=(2, 41))).round(1)
    drawn = []
    for counts in np.random.default_rng(0).multinomial(6, [1 / 6] * 6, 200):
        rows = np.repeat(range(41), counts[clusters])
        drawn.append(spearmanr(x[rows], y[rows]).statistic)
    low, high = cluster_interval(x, y, clusters)
    assert (low, high) == pytest.approx(np.nanquantile(drawn, [0.025, 0.975]))
    assert high - low > 1.5 * (spearman(x, y).high - spearman(x, y).low)
