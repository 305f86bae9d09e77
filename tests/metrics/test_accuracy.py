import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest
from sklearn import metrics

from cas_core.errors import Undefined
from cas_core.metrics import accuracy, confusion, counted_share


def test_equals_scikit_learn():
    labels, predicted = np.random.default_rng(0).integers(23, size=(2, 500), dtype=np.uint8)
    counts = confusion(labels, predicted, 23)
    assert_array_equal(counts, metrics.confusion_matrix(labels, predicted))
    found = accuracy(counts)
    assert found.accuracy == metrics.accuracy_score(labels, predicted)
    assert found.balanced == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    assert_allclose(found.recall, metrics.recall_score(labels, predicted, average=None))


def test_always_naming_the_largest_class_at_95_4_1():
    labels = np.repeat([0, 1, 2, -1], [95, 4, 1, 30])
    found = accuracy(confusion(labels, np.zeros_like(labels), 4))
    assert (found.accuracy, found.majority, found.balanced) == pytest.approx((0.95, 0.95, 1 / 3))
    assert_allclose(found.recall, [1, 0, 0, np.nan])
    assert_allclose(found.false_positive_rate, [1, 0, 0, 0])


def test_no_labels_give_a_reason():
    with pytest.raises(Undefined, match="labelled images"):
        accuracy(confusion([-1], [0], 2))


@pytest.mark.parametrize(("right", "images"), [(0, 1), (0, 9), (3, 7), (12, 12), (7001, 9000)])
def test_wilsons_interval_equals_scipys(right, images):
    expected = binomtest(right, images).proportion_ci(0.9, method="wilson")
    assert counted_share(right, images) == pytest.approx((right / images, *expected), abs=1e-12)
