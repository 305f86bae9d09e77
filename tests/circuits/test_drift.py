import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from cas_core.circuits.drift import Drift
from cas_core.circuits.kernels.registry import similarity
from cas_core.circuits.noise import (
    Halves,
    NoiseFloor,
    findings,
    mean_floor,
    noise_floor,
    separation,
    signal_to_noise,
)
from cas_core.errors import Undefined
from cas_core.settings.measurements import Setting
from cas_core.study.effects import enough_images, halves_of_groups, prune, require_groups
from cas_core.study.reader import read_study
from tests.support.circuits import enumerated_stars, plain_similarity
from tests.support.studies import write_study
from tests.support.tables import synthetic_table


def two_domains(**options):
    return [synthetic_table(domain=domain, **options) for domain in (0, 1)]


def halves_of(table, k, epsilon):
    require_groups(table, k)
    even, odd = (prune(table, k, epsilon, half) for half in halves_of_groups(table))
    return Halves(even, odd, enough_images(table))


def floor_of(tables, k=30, epsilon=1e-4):
    return noise_floor(*(halves_of(table, k, epsilon) for table in tables), "treelet")


def findings_of(tables):
    matrix = similarity("treelet", *(prune(table, 30, 1e-4) for table in tables))
    return findings(matrix, floor_of(tables))


def test_the_floor_compares_half_with_half():
    tables = two_domains(classes=3, widths=(9, 9, 9), noise=0.6)
    (a, b), (x, y) = ([prune(t, 4, 0, half) for half in ([0, 2], [1, 3])] for t in tables)

    def distance(*pairs):
        return 1 - np.mean([plain_similarity(enumerated_stars, *p).diagonal() for p in pairs], 0)

    floor = floor_of(tables, 4, 0)
    assert_allclose(floor.noise, distance((a, b), (x, y)), atol=1e-6)
    assert_allclose(floor.observed, distance((a, x), (a, y), (b, x), (b, y)), atol=1e-6)


def test_planted_drift_and_entanglement_are_found_and_nothing_else():
    found = findings_of(two_domains(drift={3: 0.9}, entangled=[(1, 5)]))
    assert np.flatnonzero(found.drifting).tolist() == [3]
    assert np.argwhere(found.entangled).tolist() == [[1, 5], [5, 1]]
    assert found.distinct[[0, 2, 4, 6]].all()
    assert not found.distinct[3]


@pytest.mark.parametrize("noise", [0.1, 0.5, 3])
def test_noise_alone_is_no_finding(noise):
    tables = two_domains(classes=20, drift=0, entangled=[], noise=noise)
    found = findings_of(tables)
    assert not found.drifting.any()
    if noise > 0.1:  # below that, the overlap that classes have by chance is itself measurable
        assert not found.entangled.any()
    assert signal_to_noise(floor_of(tables)) == pytest.approx(0, abs=0.15)


def test_a_class_with_under_eight_images_has_no_floor_and_no_finding():
    first = synthetic_table(3, images=[7, 8, 8])
    found = findings_of([first, synthetic_table(3, domain=1)])
    assert np.isnan(found.signal_to_noise).tolist() == [True, False, False]
    assert not (found.drifting[0] or found.distinct[0] or found.entangled[0].any())


@pytest.mark.parametrize(
    ("options", "k", "reason"),
    [({}, 33, "up to K = 32"), ({"groups": 1}, 5, "single group"), ({"images": 7}, 5, "8 images")],
)
def test_a_missing_floor_says_why(options, k, reason):
    with pytest.raises(Undefined, match=reason):
        floor_of(two_domains(classes=2, **options), k)


def test_sites_that_are_stored_whole_allow_any_k():
    floor = floor_of(two_domains(classes=2, widths=(8, 8, 8)), 8)
    assert (floor.noise > 0).all()


def test_findings_by_hand():
    matrix = np.array([[0.9, 0.1, 0.1], [0.1, 0.3, 0.6], [0.2, 0.1, 0.65]])
    found = findings(matrix, NoiseFloor(np.array([0.1, 0.2, 0.1]), np.array([0.15, 0.7, 0.4])))
    assert_allclose(found.signal_to_noise, [0.5, 2.5, 3])
    assert_allclose(found.margin, [0.7, -0.3, 0.05])
    assert found.drifting.tolist() == [False, True, True]
    assert found.distinct.tolist() == [True, False, False]
    assert np.argwhere(found.entangled).tolist() == [[1, 2]]
    assert (found.excess[1, 2], found.pair_noise[1, 2]) == pytest.approx((0.5, 0.15))


def test_floors_average_over_the_pairs_that_measure_a_class():
    one = NoiseFloor(np.array([0.1, np.nan, np.nan]), np.array([0.5, np.nan, np.nan]))
    other = NoiseFloor(np.array([0.3, 0.1, np.nan]), np.array([0.7, 0.6, np.nan]))
    mean = mean_floor([one, other])
    assert_allclose(mean, [[0.2, 0.1, np.nan], [0.6, 0.6, np.nan]])
    assert signal_to_noise(mean) == pytest.approx(3)
    with pytest.raises(Undefined, match="same circuits"):
        signal_to_noise(NoiseFloor(np.zeros(2), np.ones(2)))


def test_separation_is_the_area_under_the_roc_curve():
    matrix = (np.random.default_rng(0).random((6, 6)) + 0.3 * np.eye(6)).round(1)
    assert separation(matrix) == pytest.approx(roc_auc_score(np.eye(6).ravel(), matrix.ravel()))


def test_a_class_that_is_alone_in_a_domain_can_still_drift():
    matrix = np.array([[0.2, np.nan], [0.1, np.nan]])
    found = findings(matrix, NoiseFloor(observed=np.array([0.8, np.nan]), noise=np.full(2, 0.1)))
    assert found.drifting.tolist() == [True, False]
    assert not found.entangled.any()


@pytest.mark.parametrize("ends", [(), (None, "sketch"), ("photo", "art")])
def test_a_few_classes_cells_are_those_of_the_whole_matrix(workspace, ends):
    write_study(workspace, learners=1, widths=(23, 29, 31), k_max=20, absent={"art": 2})
    learner, shown = read_study(workspace, "planted").learners[0], [5, 2, 0]
    setting = Setting(k=6, epsilon=0.01)
    whole = Drift(learner, setting, *ends).matrix[np.ix_(shown, shown)]
    np.testing.assert_allclose(Drift(learner, Setting(), *ends).cells(shown, setting), whole, 1e-5)
