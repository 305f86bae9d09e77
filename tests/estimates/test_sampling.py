import numpy as np
import pytest

from cas_core.estimates.sampling import Strata, corrected_mean, draw_strata

NONE = np.zeros(0, int)


def trials(chances, right, count=30, draws=400):
    rng = np.random.default_rng(0)
    samples = (Strata(*draw_strata(chances, count, rng), NONE, len(chances)) for _ in range(draws))
    return np.array([corrected_mean(chances, right, [sample]) for sample in samples]).T


@pytest.mark.parametrize("estimate", ["good", "useless", "reversed", "sure and wrong"])
def test_it_is_unbiased_and_covers_however_poor_the_estimate(estimate):
    rng = np.random.default_rng(1)
    true_chances = rng.beta(0.3, 0.2, 247)
    right = (rng.random(247) < true_chances).astype(float)
    chances = {
        "good": true_chances,
        "useless": rng.random(247),
        "reversed": 1 - true_chances,
        "sure and wrong": np.ones(247),
    }[estimate]
    values, reaches = trials(chances, right)
    assert values.mean() == pytest.approx(right.mean(), abs=0.012)
    assert np.mean(np.abs(values - right.mean()) <= reaches) >= 0.86


def test_a_good_estimate_halves_the_interval_of_thirty_labels():
    right = (np.arange(300) < 180).astype(float)
    informed, blind = (trials(x, right)[1].mean() for x in (0.05 + 0.9 * right, np.full(300, 0.6)))
    assert informed < blind / 2


def test_each_stratum_gives_one_image():
    chances = np.random.default_rng(0).random(103)
    drawn, sizes = draw_strata(chances, 10, np.random.default_rng(0))
    places = chances.argsort().argsort()[drawn]
    assert sizes.sum() == 103
    assert (np.searchsorted(sizes.cumsum(), places, side="right") == np.arange(10)).all()


def test_labelling_every_image_leaves_no_doubt():
    rng = np.random.default_rng(0)
    chances, right = rng.random(40), rng.integers(2, size=40).astype(float)
    drawn, sizes = draw_strata(chances[:25], 99, rng)
    sample = Strata(drawn, sizes, known=np.arange(25, 40), frame=40)
    assert corrected_mean(chances, right, [sample]) == pytest.approx((right.mean(), 0))


def test_a_flattering_guess_about_images_that_could_not_be_drawn_does_not_enter():
    rng = np.random.default_rng(0)
    right = (rng.random(5000) < 0.6).astype(float)
    chances = np.r_[right[:500], np.ones(4500)]
    sample = Strata(*draw_strata(chances[:500], 30, rng), NONE, frame=500)
    value, reach = corrected_mean(chances, right, [sample])
    assert value == pytest.approx(right[:500].mean())
    assert abs(value - right.mean()) < reach
