import numpy as np
import pytest

from cas_core.circuits.similarity import alignment, class_shares, without_missing
from cas_core.errors import Undefined
from tests.support.tables import synthetic_table


def test_by_hand():
    assert alignment([[0.9, 0.1], [0.3, 0.5]]) == pytest.approx((0.5, 0.7, 0.2))
    assert (alignment(np.eye(3)).cas, alignment(1 - np.eye(3)).cas) == (1, -1)


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_only_the_diagonal_raises_it_and_class_order_is_nothing(classes):
    rng = np.random.default_rng(classes)
    matrix, order = rng.random((classes, classes)), rng.permutation(classes)
    cas = alignment(matrix).cas
    for i, j in np.ndindex(matrix.shape):
        raised = matrix.copy()
        raised[i, j] += 0.1
        assert np.sign(alignment(raised).cas - cas) == (1 if i == j else -1)
    assert alignment(matrix[order][:, order]).cas == pytest.approx(cas)
    assert class_shares(matrix).sum() == pytest.approx(cas)


def test_a_class_without_images_in_either_domain_is_left_out():
    matrix = np.random.default_rng(0).random((4, 4))
    first, second = (synthetic_table(4, (3, 3), images=n) for n in ([0, 1, 9, 9], [9, 9, 0, 9]))
    blanked = without_missing(matrix, first, second)
    assert np.isnan(blanked[0]).all()
    assert np.isnan(blanked[:, 2]).all()
    expected = alignment(matrix[1::2, 1::2])
    assert alignment(blanked) == pytest.approx(expected)
    assert class_shares(blanked)[1::2].sum() == pytest.approx(expected.cas)
    assert not class_shares(blanked)[::2].any()


@pytest.mark.parametrize("matrix", [[[1.0]], [[1, 0], [np.nan, np.nan]], np.full((3, 3), np.nan)])
def test_fewer_than_two_classes_give_a_reason(matrix):
    with pytest.raises(Undefined, match="two classes"):
        alignment(matrix)
