from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import linregress, norm

from cas_core.errors import Undefined
from cas_core.ranking.baselines import aline_d, atc, nuclear_norm


def logits(margins):
    return np.c_[margins, np.zeros(len(margins))]


@pytest.mark.parametrize("scale", [1, 1000])
def test_atc_by_hand(scale):
    source, target = logits([1, 2, -3, 4]) * scale, logits([0.5, -2.4, 2.6, -9, 3]) * scale
    assert atc(source, [0, 1, 0, 0], target) == 3 / 5  # two mistakes: the threshold is 2.5
    assert atc(source, [0, 1, 0, 0], source) == 2 / 4
    assert atc(source, [0, 0, 1, 0], target) == 1
    assert atc(source, [1, 1, 0, 1], target) == 0


def test_nuclear_norm_by_hand():
    assert nuclear_norm(50 * np.tile(np.eye(4), (3, 1))) == pytest.approx(1)
    assert nuclear_norm(50 * np.eye(4)[[0] * 12]) == pytest.approx(1 / 2)
    assert nuclear_norm(np.zeros((12, 4))) == pytest.approx(1 / 4)
    assert nuclear_norm(50 * np.eye(4)[:2]) == pytest.approx(1)


@pytest.mark.parametrize("bad", [np.zeros((0, 2)), [[np.nan, 0]]])
def test_missing_predictions_give_a_reason(bad):
    with pytest.raises(Undefined, match="finite predictions"):
        nuclear_norm(bad)


def predictions(skills, seed):
    """Class 0 is right; a model fails on the images that are too hard for it."""
    rng = np.random.default_rng(seed)
    hardness = rng.normal(size=3000) + 0.5 * rng.normal(size=(len(skills), 3000))
    return np.where(hardness < np.array(skills)[:, None], 0, rng.integers(1, 9, hardness.shape))


def test_aline_d_solves_its_equations_and_finds_the_order():
    skills = np.linspace(0.5, 1.5, 5)
    source, target = predictions(skills, 0), predictions(skills - 0.7, 1)
    pairs = list(combinations(range(5), 2))
    x, y = (norm.ppf([np.mean(p[i] == p[j]) for i, j in pairs]) for p in (source, target))
    slope, known = linregress(x, y).slope, norm.ppf(np.mean(source == 0, axis=1))
    design = [[(k in pair) / 2 for k in range(5)] for pair in pairs]
    sides = [y[n] + slope * ((known[i] + known[j]) / 2 - x[n]) for n, (i, j) in enumerate(pairs)]

    estimates = aline_d(source, np.zeros(3000), target)
    assert_allclose(estimates, norm.cdf(np.linalg.lstsq(design, sides)[0]))
    assert (np.diff(estimates) > 0).all()
    assert_allclose(estimates, np.mean(target == 0, axis=1), atol=0.05)


def test_aline_d_gives_no_estimate_where_agreement_says_nothing():
    source, target = predictions([0.5, 1, 1.5], 0), predictions([0, 0.5, 1], 1)
    labels, stranger = np.zeros(3000), np.full((1, 3000), 9)
    estimates = aline_d(np.r_[source, stranger], labels, np.r_[target, stranger])
    assert_allclose(estimates, [*aline_d(source, labels, target), np.nan])
    with pytest.raises(Undefined, match="three models"):
        aline_d(source[:2], labels, target[:2])
    with pytest.raises(Undefined, match="three pairs"):
        aline_d(source[[0, 0, 0]], labels, target)
