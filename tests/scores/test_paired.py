import numpy as np
import pytest
from scipy import stats

from cas_core.errors import Undefined
from cas_core.scores.paired import paired_test

# Four standard errors of 20,000 draws.
CLOSE = 0.015


def answers(seed, sizes):
    rng = np.random.default_rng(seed)
    return ([rng.random(size) < skill for size in sizes] for skill in (0.8, 0.65))


@pytest.mark.parametrize("seed", range(8))
def test_with_domains_of_one_size_it_is_mcnemars_exact_test(seed):
    first, second = answers(seed, [40] * (1 + seed % 3))
    gaps = np.concatenate(first).astype(int) - np.concatenate(second)
    expected = stats.binomtest((gaps > 0).sum(), np.count_nonzero(gaps)).pvalue
    assert paired_test(first, second) == pytest.approx(expected, abs=CLOSE)
    assert paired_test(second, first) == paired_test(first, second)


@pytest.mark.parametrize("seed", range(4))
def test_a_small_domain_counts_as_much_as_a_large_one(seed):
    first, second = answers(seed, [3, 11])

    def gap(ours, theirs, axis):
        return sum(part.mean(axis) for part in np.split(ours - theirs, [3], axis))

    samples = [np.concatenate(each).astype(float) for each in (first, second)]
    exact = stats.permutation_test(samples, gap, permutation_type="samples", n_resamples=np.inf)
    assert paired_test(first, second) == pytest.approx(exact.pvalue, abs=CLOSE)


def test_equal_answers_and_no_answers():
    same = [np.array([True, False])]
    assert paired_test(same, same) == 1
    with pytest.raises(Undefined, match="images in every domain"):
        paired_test([np.array([], bool)], [np.array([], bool)])
