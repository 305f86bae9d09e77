"""The restore test, against one that edits the features and applies the head."""

from dataclasses import replace

import numpy as np
import pytest

from cas_core.circuits.head_units import HeadUnits, UnitValues
from cas_core.circuits.restoring import restore_test

N, WIDTH, CLASSES, K = 61, 13, 5, 2


def head_of(source_mean, features, weight, member, bias=0):
    """Class K has the share `member` of each new image, and class 0 the rest."""

    def images(values, share):
        weights = np.zeros((len(values), len(weight)))
        weights[:, 0], weights[:, K] = 1 - share, share
        ids = np.arange(len(values))
        logits = values @ weight.T + bias
        return UnitValues(ids, ids.astype(str), values, logits, weights, logits.argmax(1))

    source = images(source_mean[None], np.ones(1))
    return HeadUnits("backbone", [], weight, source, images(features, member))


def case(seed, soft=False):
    random = np.random.default_rng(seed)
    features, weight = random.normal(size=(N, WIDTH)), random.normal(size=(CLASSES, WIDTH))
    member = random.random(N) if soft else (random.random(N) < 0.4).astype(float)
    return head_of(0.4 * weight[K] + 0.3 * random.normal(size=WIDTH), features, weight, member)


def plain(head, count):
    """The images that are taken for K after the change."""
    source_mean, images, weight = head.source.values[0], head.new, head.weight
    member = images.membership[:, K]
    order, named = sorted(range(N), key=lambda i: -member[i]), np.zeros(N, bool)
    for choosing, tested in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        seen, own = (
            np.average(images.values[rows], 0, member[rows]) for rows in (choosing, tested)
        )
        wrong = [i for i in choosing if images.logits[i].argmax() != K]
        rival = np.average(weight[images.logits[wrong].argmax(1)], 0, member[wrong])
        part = (source_mean - seen) * (weight[K] - rival)
        features = images.values[tested]
        for unit in sorted(np.flatnonzero(part > 0), key=lambda j: -part[j])[:count]:
            step, room = source_mean[unit] - seen[unit], source_mean[unit] - own[unit]
            features[:, unit] += min(step, room, key=abs) if step * room > 0 else 0
        named[tested] = (features @ weight.T).argmax(1) == K
    return named


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_it_matches_a_plain_implementation(seed, soft):
    head, counts = case(seed, soft), np.array([0, 1, 3, WIDTH])
    found, member = restore_test(head, K, counts), head.new.membership[:, K]
    named = np.array([plain(head, count) for count in counts])
    np.testing.assert_allclose(found["recall"], np.average(named, 1, member))
    np.testing.assert_allclose(found["false_positive_rate"], np.average(named, 1, 1 - member))
    assert found["random_recall"][0] == pytest.approx(found["recall"][0])
    assert found["random_recall"][3] <= found["recall"][3] + 1e-9


def test_what_only_the_choosing_half_lost_brings_nothing_back():
    # Each half lacks a unit of its own, so choosing and testing on the same images would succeed.
    features, weight = np.tile([[0.0, 1], [1, 0]], (4, 1)), np.array([[0, 0], [0, 0], [1.0, 1]])
    head = head_of(np.ones(2), features, weight, np.ones(8), bias=np.array([0, 1.2, 0]))
    found = restore_test(head, K, np.arange(3))
    assert not found["recall"].any() and found["false_positive_rate"].isna().all()


def test_copies_of_an_image_stay_in_one_half():
    head, counts = case(1), np.arange(WIDTH)
    twice = replace(head, new=head.new.select(np.arange(N).repeat(2)))
    np.testing.assert_allclose(restore_test(head, K, counts), restore_test(twice, K, counts))
