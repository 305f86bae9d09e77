"""The restore test, against one that edits the features and applies the head."""

import numpy as np
import pytest

from cas_core.circuits.explanation import Images, parts, restore_test, rival_shares

N, WIDTH, CLASSES, K = 61, 13, 5, 2


def case(seed, soft=False):
    random = np.random.default_rng(seed)
    features, weight = random.normal(size=(N, WIDTH)), random.normal(size=(CLASSES, WIDTH))
    member = random.random(N) if soft else (random.random(N) < 0.4).astype(float)
    images = Images(np.arange(N), features, features @ weight.T, member)
    return 0.4 * weight[K] + 0.3 * random.normal(size=WIDTH), images, weight


def plain(source_mean, images, weight, count):
    """The images that are taken for K after the change."""
    order, named = sorted(range(N), key=lambda i: -images.member[i]), np.zeros(N, bool)
    for choosing, tested in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        seen, own = (
            np.average(images.features[rows], 0, images.member[rows]) for rows in (choosing, tested)
        )
        wrong = [i for i in choosing if images.logits[i].argmax() != K]
        rival = np.average(weight[images.logits[wrong].argmax(1)], 0, images.member[wrong])
        part = (source_mean - seen) * (weight[K] - rival)
        features = images.features[tested]
        for unit in sorted(np.flatnonzero(part > 0), key=lambda j: -part[j])[:count]:
            step, room = source_mean[unit] - seen[unit], source_mean[unit] - own[unit]
            features[:, unit] += min(step, room, key=abs) if step * room > 0 else 0
        named[tested] = (features @ weight.T).argmax(1) == K
    return named


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_it_matches_a_plain_implementation(seed, soft):
    source_mean, images, weight = case(seed, soft)
    counts = np.array([0, 1, 3, WIDTH])
    found = restore_test(source_mean, images, weight, K, counts)
    named = np.array([plain(source_mean, images, weight, count) for count in counts])
    np.testing.assert_allclose(found.recall, np.average(named, 1, images.member))
    np.testing.assert_allclose(found.false_positive_rate, np.average(named, 1, 1 - images.member))
    assert found.random_recall[0] == pytest.approx(found.recall[0])
    assert found.random_recall[2] < found.recall[2]


def test_the_parts_add_up_to_the_fall_of_the_margin():
    source_mean, images, weight = case(0)
    rivals = rival_shares(images, K)
    before, after = weight @ source_mean, images.logits[images.member > 0].mean(axis=0)
    fall = (before[K] - rivals @ before) - (after[K] - rivals @ after)
    assert parts(source_mean, images, weight, K).sum() == pytest.approx(fall)


def test_what_only_the_choosing_half_lost_brings_nothing_back():
    # Each half lacks a unit of its own, so choosing and testing on the same images would succeed.
    features, weight = np.tile([[0.0, 1], [1, 0]], (4, 1)), np.array([[1.0, 1], [0, 0]])
    images = Images(np.arange(8), features, features @ weight.T + [0, 1.2], np.ones(8))
    found = restore_test(np.ones(2), images, weight, 0, np.arange(3))
    assert not found.recall.any() and np.isnan(found.false_positive_rate).all()


def test_copies_of_an_image_stay_in_one_half():
    source_mean, images, weight = case(1)
    twice, counts = images.part(np.arange(N).repeat(2)), np.arange(WIDTH)
    once, again = (restore_test(source_mean, x, weight, K, counts) for x in (images, twice))
    np.testing.assert_allclose(once, again)
