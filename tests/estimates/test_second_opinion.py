from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import kneighbors_graph

from cas_core.estimates.repair import Declined, repaired_head
from cas_core.estimates.second_opinion import (
    SecondOpinion,
    balancing_bias,
    discriminant,
    estimate_interval,
    nearest,
    objection_to_estimate,
    unit,
)
from cas_core.metrics import softmax
from tests.support.shifted import shifted

MIXES = {"even": (80,) * 5, "skewed": (150, 15, 85, 27, 48), "absent": (120, 0, 120, 0, 120)}


def judged(view):
    second = SecondOpinion([view])
    named = view.logits(view.target).argmax(axis=1)
    return second, named, second.probabilities([view.target])[np.arange(len(named)), named]


def plain_opinion(view, count, axes):
    """docs/method.md, one image at a time, for one model under a clear shift."""
    centred = unit(view.target - view.target.mean(axis=0)).astype(float)
    left, spreads, _ = np.linalg.svd(centred, full_matrices=False)
    images, classes = len(centred), len(view.bias)
    coarse = unit((left * spreads)[:, : 2 * classes])
    fine = unit((left * spreads**0.25)[:, :axes])
    near = [np.argsort(-fine @ each)[1 : count + 1].tolist() for each in fine]
    both = [near[i] + [j for j in range(images) if i in near[j]] for i in range(images)]
    halfway = view.target + (view.source.mean(axis=0) - view.target.mean(axis=0)) / 2
    heads = logits = view.scale * view.logits(halfway)

    def balanced(logits):
        mix = softmax(logits).mean(axis=0)
        pull = 0.9 * np.exp(-((np.sum(mix * np.log(mix * classes)) / 0.05) ** 2))
        for _ in range(8):
            logits = logits + np.log((mix + pull * (1 / classes - mix)) / softmax(logits).mean(0))
        return logits

    for _ in range(3):
        start = shares = softmax(logits)
        for _ in range(4):
            shares = 0.9 * np.array([shares[each].mean(axis=0) for each in both]) + 0.1 * start
        shares = shares**1.5 / (shares**1.5).sum(axis=1, keepdims=True)
        means = np.array([np.average(coarse, 0, weights) for weights in shares.T])
        within = sum(np.cov(coarse.T, aweights=w, bias=True) * w.mean() for w in shares.T)
        within = 0.9 * within + 0.1 * np.eye(len(within)) * within.diagonal().mean()
        gaps = coarse[:, None] - means
        fit = -np.einsum("nci,ij,ncj->nc", gaps, np.linalg.inv(within), gaps) / 2
        votes = [np.log([shares[x].mean(axis=0) + 0.005 for x in links]) for links in (both, near)]
        logits = balanced(0.4 * heads + 0.5 * fit + 0.25 * votes[0])
    return softmax(balanced(0.4 * heads + 0.2 * fit + votes[1]))


def test_it_equals_a_plain_implementation():
    view, _ = shifted(counts=(53, 61, 47), width=29)
    second = SecondOpinion([view])
    assert second.trust[:3] == (1, 1, 0)
    plain = plain_opinion(view, count=12, axes=26)
    assert second.probabilities([view.target]) == pytest.approx(plain, abs=2e-3)


def test_the_discriminant_and_the_neighbours_equal_scikit_learn_s():
    view, labels = shifted(width=11)
    weight, bias = discriminant(view.target, np.eye(5, dtype=np.float32)[labels], shrinkage=0)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(view.target, labels)
    assert softmax(view.target @ weight.T + bias) == pytest.approx(
        theirs.predict_proba(view.target), abs=1e-2
    )
    points = unit(view.target)
    assert (nearest(points, points, 7) != kneighbors_graph(points, 7)).nnz == 0


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_mistakes_that_confidence_hides(seed, mix):
    view, labels = shifted(seed, MIXES[mix])
    _, named, chance = judged(view)
    right = named == labels
    confidence = softmax(view.scale * view.logits(view.target)).max(axis=1)
    assert confidence.mean() - right.mean() > 0.1
    assert abs(chance.mean() - right.mean()) < (confidence.mean() - right.mean()) * 2 / 3
    assert roc_auc_score(right, chance) > 0.95


def test_most_intervals_hold_the_true_accuracy():
    held = []
    for seed, mix in product(range(4), MIXES.values()):
        view, labels = shifted(seed, mix, shift=0.8)
        second, named, chance = judged(view)
        low, high = estimate_interval(chance.mean(), len(chance), second.trust)
        assert high - low < 0.2
        held.append(low < np.mean(named == labels) < high)
    assert sum(held) >= 10


def test_renaming_classes_and_rescaling_features_change_nothing():
    view, _ = shifted()
    order = np.array([3, 0, 4, 1, 2])
    other = replace(
        view,
        source=7 * view.source,
        target=7 * view.target,
        labels=np.argsort(order)[view.labels],
        weight=view.weight[order] / 7,
    )
    first, second = (SecondOpinion([v]).probabilities([v.target]) for v in (view, other))
    assert first[:, order] == pytest.approx(second, abs=1e-2)


def test_only_a_small_change_of_the_class_mix_is_undone():
    logits, even = np.random.default_rng(0).normal(size=(500, 4)), np.full(4, 0.25)
    for lead, undone in ((0.3, True), (2, False)):
        tilted = logits + np.array([lead, 0, 0, 0])
        before, after = (
            softmax(tilted + bias).mean(axis=0)[0] for bias in (0, balancing_bias(tilted, even))
        )
        assert after == pytest.approx(0.255 if undone else before, abs=0.005)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"shift": 0}, "no shift"), ({"nuisance": 4, "shift": 4}, "often of different classes")],
)
def test_without_a_shift_or_clusters_the_heads_decide_and_a_repair_declines(options, reason):
    view, labels = shifted(**options)
    confidence = softmax(view.scale * view.logits(view.target)).max(axis=1)
    assert judged(view)[2] == pytest.approx(confidence, abs=0.05)
    with pytest.raises(Declined, match=reason):
        repaired_head(view, [view], np.full(len(labels), -1))


@pytest.mark.parametrize("seed", range(3))
def test_few_source_images_do_not_make_their_like_seem_strange(seed):
    view, _ = shifted(seed, shift=0, width=400)
    few = replace(view, source=view.source[:30], labels=view.labels[:30])
    assert few.class_signal == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("spread", [0, 0.01, 1])
def test_images_of_no_class_get_no_figure(spread):
    view, _ = shifted()
    noise = 1 + spread * np.random.default_rng(1).normal(size=view.target.shape)
    if spread == 1:  # as varied as real images, in all but what the head reads
        noise -= 0.6 * noise @ np.linalg.pinv(view.weight) @ view.weight
    second = SecondOpinion([replace(view, target=noise.astype(np.float32))])
    assert "resemble none" in objection_to_estimate(400, 5, second.trust)
    assert objection_to_estimate(400, 5, SecondOpinion([view]).trust) is None


@pytest.mark.parametrize("images", [1, 2, 7])
def test_a_few_images_are_judged_but_get_no_figure(images):
    view, _ = shifted()
    second, _, chance = judged(replace(view, target=view.target[:images]))
    assert ((chance >= 0) & (chance <= 1)).all()
    assert f"only {images} image" in objection_to_estimate(images, 5, second.trust)


def gain(view, labels, given):
    """On the last third of the images, from a head that was fitted to the rest."""
    fitted = replace(view, target=view.target[: len(given)])
    weight, bias = repaired_head(fitted, [fitted], given)
    unseen, labels = view.target[len(given) :], labels[len(given) :]
    hits = (z.argmax(axis=1) == labels for z in (unseen @ weight.T + bias, view.logits(unseen)))
    return np.subtract(*map(np.mean, hits))


@pytest.mark.parametrize("mix", MIXES)
def test_a_repair_gains_on_images_that_it_did_not_see(mix):
    view, labels = shifted(0, MIXES[mix], shift=0.8)
    assert gain(view, labels, np.full(2 * len(labels) // 3, -1)) > 0.1


def test_a_few_offered_labels_mend_what_the_images_alone_cannot():
    view, labels = shifted(shift=0.8)
    labels = np.array([0, 1, 3, 2, 4])[labels]  # two classes have swapped places
    none = np.full(270, -1)
    offered = SecondOpinion([replace(view, target=view.target[:270])]).worth_labelling(40)
    assert len(set(offered)) == 40
    few = np.where(np.isin(np.arange(270), offered), labels[:270], -1)
    assert gain(view, labels, few) > gain(view, labels, none) + 0.1
