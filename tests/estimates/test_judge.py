"""The judge, on features with a known answer."""

import numpy as np
import pytest
from scipy.stats import beta

from cas_core.estimates.judge import NO_CLASS, NO_LABEL, ReferenceFeatures, judge, share_interval

CLASSES, WIDTH = 5, 40
SOURCE_LABELS = np.tile(np.arange(CLASSES), 30)


def world(counts=(40,) * CLASSES, noise=0.6, seed=0):
    """Two references' features, and the new images' classes. A count too many is of no class."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    references = []
    for _ in range(2):
        centres, shift = rng.normal(size=(CLASSES + 1, WIDTH)), 0.6 * rng.normal(size=WIDTH)
        sources = centres[SOURCE_LABELS] + 0.5 * rng.normal(size=(len(SOURCE_LABELS), WIDTH))
        images = centres[truth] + shift + noise * rng.normal(size=(len(truth), WIDTH))
        references.append(ReferenceFeatures(sources, images))
    return references, truth


def plain_judge(references):
    """The module's steps with dense matrices and loops, for even sources and no label."""
    total, places = 0, []
    for sources, images, _ in references:
        sources, images = (x / np.linalg.norm(x, axis=1)[:, None] for x in (sources, images))
        centred = sources - sources.mean(0)
        scale = np.linalg.norm(centred, axis=1).mean()
        x, y = centred / scale, np.eye(CLASSES)[SOURCE_LABELS] - 1 / CLASSES
        weight = np.linalg.inv(x.T @ x + 3 * np.eye(WIDTH)) @ x.T @ y
        total = total + (images - (sources.mean(0) + images.mean(0)) / 2) / scale @ weight
        own = images - images.mean(0)
        places.append(own / np.linalg.norm(own, axis=1)[:, None])
    winners = total.argmax(1)
    chance = sum(np.mean(winners == y) ** 2 for y in range(CLASSES))
    for each in places:
        same = [
            winners[np.argsort(-each @ row)[1:11]] == y
            for row, y in zip(each, winners, strict=True)
        ]
        each *= np.mean(same) - chance
    places = np.hstack(places)
    near = [set(np.argsort(-places @ row)[1:11]) for row in places]
    groups = [[i, *(j for j in near[i] if i in near[j])] for i in range(len(places))]
    own = np.exp(10 * total) / np.exp(10 * total).sum(1)[:, None]
    spread = own
    for _ in range(5):
        spread = 0.7 * np.array([spread[group].mean(0) for group in groups]) + 0.3 * own
    final = spread * own**0.5
    return final / final.sum(1)[:, None], (1 - spread.max(1).mean()) / (1 - 1 / CLASSES)


def test_it_is_the_plain_method():
    references, _ = world(noise=2)
    found, (probabilities, disagreement) = (
        judge(references, SOURCE_LABELS, CLASSES),
        plain_judge(references),
    )
    known = ~found.unknown
    assert known.mean() > 0.9
    assert found.probabilities[known] == pytest.approx(probabilities[known], abs=1e-6)
    assert found.disagreement == pytest.approx(disagreement)


@pytest.mark.parametrize("counts", [(40,) * 5, (80, 45, 25, 14, 8), (60, 0, 60, 0, 60), (9,) * 5])
def test_it_finds_the_classes_in_any_mix(counts):
    references, truth = world(counts)
    found = judge(references, SOURCE_LABELS, CLASSES)
    assert found.objection is None
    assert np.mean(found.probabilities.argmax(1) == truth) > 0.98
    assert set(found.probabilities[found.clear].argmax(1)) == set(truth)
    assert found.unknown_share < 0.03


def test_images_of_no_class_are_found_and_count_for_none():
    references, truth = world((34,) * CLASSES + (30,))
    found = judge(references, SOURCE_LABELS, CLASSES)
    assert found.unknown[truth == CLASSES].mean() > 0.8
    assert found.unknown[truth < CLASSES].mean() < 0.05
    assert found.unknown_share == pytest.approx(0.15, abs=0.04)


def test_disagreement_grows_with_the_noise_until_it_cannot_tell():
    found = [judge(world(noise=x)[0], SOURCE_LABELS, CLASSES) for x in (0.5, 2.5, 8)]
    assert found[0].disagreement < found[1].disagreement < found[2].disagreement
    assert "disagree" in found[2].objection


@pytest.mark.parametrize("images", [1, 2, 19])
def test_a_few_images_get_no_estimate(images):
    references, _ = world((images, 0, 0, 0, 0))
    assert f"there are {images}" in judge(references, SOURCE_LABELS, CLASSES).objection


def test_one_picture_many_times_gets_no_estimate():
    references, _ = world()
    blank = [each._replace(images=np.ones_like(each.images)) for each in references]
    assert judge(blank, SOURCE_LABELS, CLASSES).objection


def test_names_vote_only_as_far_as_they_fit_the_sources():
    (first, second), _ = world(noise=3)
    means = np.stack([first.sources[k == SOURCE_LABELS].mean(0) for k in range(CLASSES)])

    def judged(names):
        return judge([first._replace(names=names), second], SOURCE_LABELS, CLASSES)

    nameless = judged(None)
    assert judged(means).disagreement < nameless.disagreement
    assert judged(np.roll(means, 1, axis=0)).probabilities == pytest.approx(nameless.probabilities)


def test_labels_hold_and_help_the_other_images():
    references, truth = world()
    for each in references:  # in the new domain, each class has moved in a way of its own
        each.images[:] += 3 * np.random.default_rng(2).normal(size=(CLASSES, WIDTH))[truth]
    labels = np.where(np.arange(len(truth)) < 60, truth, NO_LABEL)
    labels[0] = NO_CLASS
    alone, helped = (judge(references, SOURCE_LABELS, CLASSES, x) for x in (None, labels))
    assert (helped.probabilities[1:60].argmax(1) == truth[1:60]).all()
    assert helped.unknown[0] and not helped.probabilities[0].any()
    rest = np.arange(60, len(truth))
    assert (
        helped.probabilities[rest, truth[rest]].mean()
        > alone.probabilities[rest, truth[rest]].mean()
    )


def test_the_order_of_the_images_changes_nothing():
    references, truth = world(noise=2)
    order = np.random.default_rng(1).permutation(len(truth))
    moved = [each._replace(images=each.images[order]) for each in references]
    before, after = (judge(x, SOURCE_LABELS, CLASSES).probabilities for x in (references, moved))
    assert after == pytest.approx(before[order], abs=1e-6)


def test_an_interval_is_jeffreys_and_widens_with_disagreement():
    assert share_interval(0.7, 100, 0) == pytest.approx(beta(70.5, 30.5).interval(0.9))
    (low, high), (lower, higher) = (share_interval(0.7, 100, u) for u in (0.1, 0.3))
    assert lower < low < 0.7 < high < higher
    assert share_interval(1, 50, 0)[1] == 1
    assert share_interval(0, 50, 0)[0] == 0


def test_remote_images_do_not_pass_for_the_absent_class_that_they_lean_to():
    references, truth = world((30, 40, 40, 40, 40))
    remote, wider = truth == 0, []
    for sources, images, _ in references:  # a direction in which no source image lies
        sources, images = np.pad(sources, [(0, 0), (0, 1)]), np.c_[images, 9 * remote]
        wider.append(ReferenceFeatures(sources, images))
    found = judge(wider, SOURCE_LABELS, CLASSES)
    assert found.unknown[remote].mean() > 0.9 and found.unknown[~remote].mean() < 0.05
    assert not found.clear[remote].any()


def test_a_reference_that_sorts_the_images_by_something_else_spoils_no_neighbourhood():
    (good, other), _ = world()
    colours = 3 * np.random.default_rng(1).normal(size=(8, WIDTH))
    by_colour = other._replace(images=0.1 * other.images + colours[np.arange(200) % 8])
    assert judge([good, by_colour], SOURCE_LABELS, CLASSES).disagreement < 0.15


def test_more_images_are_worth_judging_only_while_the_draw_is_most_of_the_interval():
    found = judge(world((100,) * CLASSES)[0], SOURCE_LABELS, CLASSES)
    assert not found._replace(disagreement=0.02).is_settled
    assert found._replace(disagreement=0.25).is_settled
