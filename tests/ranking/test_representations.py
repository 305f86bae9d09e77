from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group, spearmanr
from sklearn.decomposition import PCA

from cas_core.circuits.kernels.registry import similarity
from cas_core.errors import Undefined
from cas_core.ranking.baselines import linear_cka, pair_by_class, rsa, svcca
from cas_core.study.effects import prune
from tests.support.tables import synthetic_table


def related(images):
    rng = np.random.default_rng(images)
    first = rng.normal(3, 1, (images, 11)) * 0.6 ** np.arange(11)
    return first, first @ rng.normal(size=(11, 13)) + 0.3 * rng.normal(size=(images, 13))


@pytest.mark.parametrize("images", [7, 41])
def test_cka_is_normalised_hsic(images):
    x, y = related(images)
    centring = np.eye(images) - 1 / images

    def hsic(a, b):
        return np.trace(a @ a.T @ centring @ b @ b.T @ centring)

    assert linear_cka(x, y) == pytest.approx(hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y)))


def test_svcca_is_cca_of_the_principal_components():
    x, y = related(101)
    a, b = PCA(0.99).fit_transform(x), PCA(0.99).fit_transform(y)
    product = np.linalg.solve(a.T @ a, a.T @ b) @ np.linalg.solve(b.T @ b, b.T @ a)
    squares = np.sort(np.linalg.eigvals(product).real)[::-1][: min(a.shape[1], b.shape[1])]
    assert svcca(x, y) == pytest.approx(np.sqrt(squares).mean())


@pytest.mark.parametrize("shape", [(53, 97), (97, 53)])
@pytest.mark.parametrize("decay", [0.01, 0.7, 1])
def test_svcca_equals_its_definition_by_svd(shape, decay):
    features = np.random.default_rng(0).normal(size=(2, *shape)) * decay ** np.arange(shape[1])

    def directions(x):
        basis, sizes, _ = np.linalg.svd(x - x.mean(axis=0))
        needed = 1 + np.sum(np.cumsum(sizes**2) < 0.99 * np.sum(sizes**2))
        return basis[:, : min(needed, len(x) // 5)]

    x, y = map(directions, features)
    assert svcca(*features) == pytest.approx(np.linalg.svd(x.T @ y)[1].mean(), abs=1e-10)


def test_svcca_does_not_call_unrelated_wide_features_alike():
    assert svcca(*np.random.default_rng(0).normal(size=(2, 50, 200))) < 0.5


def test_rsa_equals_scipy():
    x, y = related(17)
    expected = spearmanr(pdist(x, "correlation"), pdist(y, "correlation")).statistic
    assert rsa(x, y) == pytest.approx(expected)


def test_rerouted_units_keep_cka_at_one_but_not_the_kernel():
    features = related(41)[0]
    assert linear_cka(features, features @ ortho_group.rvs(11, random_state=0)) == pytest.approx(1)
    circuits = prune(synthetic_table(2), 30, 1e-4)
    rerouted = replace(circuits, units=tuple(127 - units for units in circuits.units))
    assert similarity("treelet", circuits, rerouted).diagonal().max() < 0.1


def test_pairs_share_a_class_and_use_an_image_once():
    first, second = np.repeat([0, 1, 2], [9, 2, 4]), np.repeat([3, 1, 0], [5, 6, 7])
    rows, columns = pair_by_class(first, second)
    assert first[rows].tolist() == second[columns].tolist() == [0] * 7 + [1] * 2
    assert len(set(rows)) == len(set(columns)) == 9
    assert rows.tolist() == pair_by_class(first, second)[0].tolist()
    assert rows.tolist() != pair_by_class(first, second, seed=1)[0].tolist()
    assert pair_by_class([0], [1])[0].size == 0


@pytest.mark.parametrize("score", [linear_cka, svcca, rsa])
def test_collapsed_or_too_few_features_give_a_reason(score):
    x, y = related(7)
    with pytest.raises(Undefined, match="same for every image"):
        score(x, np.full_like(y, 0.1))
    with pytest.raises(Undefined, match="at least 3"):
        score(x[:2], y[:2])
