import numpy as np
import pytest
from sklearn.linear_model import Ridge

from cas_core.audit import PENALTY, label_doubt, left_out_scores


def clusters(sizes, seed, spread=0.6):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(range(len(sizes)), sizes))
    features = random.normal(size=(len(sizes), 11))[labels]
    return (features + spread * random.normal(size=features.shape)).astype(np.float32), labels


def test_each_score_is_that_of_a_fit_without_the_image():
    features, labels = clusters([5, 13, 7], 0)
    weights, targets = 25 / 3 / np.bincount(labels)[labels], np.eye(3)[labels] - 1 / 3
    for row, scores in enumerate(left_out_scores(features, labels)):
        rest = np.arange(25) != row
        fit = Ridge(PENALTY, fit_intercept=False).fit(features[rest], targets[rest], weights[rest])
        np.testing.assert_allclose(scores, fit.predict(features[[row]])[0], atol=1e-4)


@pytest.mark.parametrize("sizes", [[60, 60], [200, 15, 60, 60]])
@pytest.mark.parametrize("seed", range(3))
def test_swapped_labels_are_found_and_a_small_class_is_not_blamed(sizes, seed):
    features, true = clusters(sizes, seed, spread=0.3)
    given = np.r_[(true[:4] + 1) % len(sizes), true[4:]]
    found = label_doubt(features, 10 + given)
    assert np.flatnonzero(found.doubted).tolist() == [0, 1, 2, 3]
    assert (found.likely[:4] == 10 + true[:4]).all()


def test_features_that_say_nothing_accuse_nobody():
    features, labels = clusters([100, 100, 100], 0, spread=1e3)
    assert not label_doubt(features, labels).doubted.any()
    assert not label_doubt(0 * features, labels).doubted.any()
