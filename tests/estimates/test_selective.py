import numpy as np
import pytest
from scipy.stats import binomtest

from cas_core.estimates.mistakes import kept_accuracy
from cas_core.metrics import PairedMistakes


@pytest.mark.parametrize("seed", range(3))
def test_kept_accuracy_is_that_of_the_least_doubtful(seed):
    rng = np.random.default_rng(seed)
    doubt = rng.random(53)
    right = (rng.random(53) > doubt).astype(float)
    ranked = [hit for _, hit in sorted(zip(doubt, right, strict=True))]
    counts = np.arange(1, 54)
    assert kept_accuracy(doubt, right, counts / 53) == pytest.approx(
        [sum(ranked[:n]) / n for n in counts]
    )


def test_the_order_of_equally_doubtful_images_does_not_matter():
    doubt, right = np.array([0.1, 0.5, 0.5, 0.5, 0.5]), np.array([1.0, 1, 1, 0, 0])
    for order in ([0, 1, 2, 3, 4], [4, 3, 2, 1, 0]):
        assert kept_accuracy(doubt[order], right[order], np.array([0.6])) == pytest.approx(2 / 3)


@pytest.mark.parametrize("counts", [(0, 5), (6, 0), (7, 7), (31, 13), (400, 459)])
def test_mcnemar_is_a_binomial_test(counts):
    expected = binomtest(counts[0], sum(counts)).pvalue
    assert PairedMistakes(*counts).p_value == pytest.approx(expected)
    assert PairedMistakes(*counts).may_be_chance == (expected >= 0.05)


def test_models_that_never_differ():
    assert PairedMistakes(0, 0).p_value == 1
