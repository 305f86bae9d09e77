import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from cas_core.errors import Undefined
from cas_core.ranking.backtest import FoldScores, calibrated, calibration_errors, regret


def test_regret_by_hand():
    accuracies = [0.9, 0.7, 0.6]
    assert regret([3, 2, 1], accuracies) == 0
    assert regret([1, 2, 3], accuracies) == pytest.approx(0.3)
    assert regret([1, 3, 3], accuracies) == pytest.approx(0.25)
    assert regret([np.nan, 2, 1], accuracies) == pytest.approx(0.2)
    with pytest.raises(Undefined, match="held-out accuracy"):
        regret([1, 2], [np.nan, np.nan])


def test_calibration_errors_equal_cross_validation():
    rng = np.random.default_rng(0)
    scores = rng.random((4, 7))
    accuracies = 0.4 + 0.3 * scores + rng.normal(0, 0.03, (4, 7)) + rng.normal(0, 0.05, (4, 1))
    predicted = cross_val_predict(
        LinearRegression(),
        scores.reshape(-1, 1),
        accuracies.ravel(),
        groups=np.repeat(range(4), 7),
        cv=LeaveOneGroupOut(),
    )
    folds = [*map(FoldScores, scores, accuracies), FoldScores([0.5], [np.nan])]
    expected = np.abs(predicted.reshape(4, 7) - accuracies).mean(axis=1)
    assert_allclose(calibration_errors(folds), [*expected, np.nan])


def test_an_estimate_stays_an_accuracy():
    assert_allclose(calibrated([-5, 0.5, 5], [FoldScores([0, 1], [0.2, 0.6])]), [0, 0.4, 1])


def test_one_fold_or_constant_scores_give_a_reason():
    with pytest.raises(Undefined, match="other folds"):
        calibration_errors([FoldScores([0, 1], [0.2, 0.6])])
    with pytest.raises(Undefined, match="differing scores"):
        calibrated([1], [FoldScores([1, 1], [0.2, 0.6])])


@pytest.mark.parametrize("accuracies", [[0.7], [0.7, np.nan]])
def test_one_model_is_no_choice_and_has_no_regret(accuracies):
    with pytest.raises(Undefined, match="only one model"):
        regret(np.ones(len(accuracies)), accuracies)
