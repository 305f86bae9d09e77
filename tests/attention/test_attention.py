import numpy as np
import pytest
from scipy import stats

from cas_core.attention.maps import gap, overlap
from cas_core.settings.tasks import DELETED, Deletion


def test_overlap_is_the_shared_mass_whatever_the_scale_or_grid():
    left, everywhere = np.tile(np.arange(56) < 14, (56, 1)), np.ones((3, 3))
    assert overlap(left, 7 * left) == pytest.approx(1)
    assert overlap(left, everywhere) == pytest.approx(0.25) == overlap(everywhere, left)
    assert overlap(left, ~left) == 0
    assert overlap(left, left - 1.0 * ~left) == pytest.approx(1)


def test_a_blank_map_agrees_only_with_another():
    blank = np.zeros((4, 4))
    assert (overlap(blank, blank), overlap(blank, blank + 1)) == (1, 0)


@pytest.mark.parametrize("shift", [-0.9, 0, 0.3, 0.9])
def test_a_gap_is_clear_when_a_paired_t_test_says_so(shift):
    differences = np.random.default_rng(0).normal(shift, 0.5, 8)
    test, found = stats.ttest_1samp(differences, 0), gap(differences)
    assert found.mean + found.margin == pytest.approx(test.confidence_interval().high)
    assert found.clear == (test.pvalue < 0.05)


def test_one_image_never_makes_a_clear_gap():
    assert not gap([0.9]).clear


def test_areas_allow_for_the_uneven_steps():
    falling = 1 - np.array([DELETED])
    np.testing.assert_allclose(Deletion(falling, np.ones_like(falling)).areas, [[0.5], [1]])
