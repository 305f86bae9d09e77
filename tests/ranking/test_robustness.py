import numpy as np
import pytest
from scipy.special import softmax

from cas_core.errors import Undefined
from cas_core.ranking.robustness import RestyledLogits, robustness


def answers(seed, skill=2.0, restyled_skill=1.0, mix=(0.5, 0.3, 0.2), images=199):
    labels = np.random.default_rng(images).choice(len(mix), images, p=mix)
    noise = np.random.default_rng(seed).normal(size=(2, images, len(mix))) + np.log(mix)
    truth = np.eye(len(mix))[labels]
    return RestyledLogits(labels, noise[0] + skill * truth, noise[1] + restyled_skill * truth)


def score(*domains):
    return robustness(domains)


def test_it_equals_a_plain_implementation():
    domains = [answers(0), answers(1, images=61)]

    def right(logits, labels, scale):
        return np.array([softmax(scale * row)[y] for row, y in zip(logits, labels, strict=True)])

    scale = max(
        np.linspace(0.5, 3, 251),
        key=lambda t: sum(np.log(right(d.plain, d.labels, t)).mean() for d in domains),
    )
    by_class = [
        (right(plain, labels, scale) + 4 * right(restyled, labels, scale))[labels == k].mean() / 5
        for labels, plain, restyled in domains
        for k in range(3)
    ]
    assert score(*domains) == pytest.approx(np.mean(by_class), abs=1e-3)


@pytest.mark.parametrize("boldness", [0.2, 30])
def test_boldness_alone_earns_nothing(boldness):
    labels, plain, restyled = usual = answers(0)
    bold = RestyledLogits(labels, boldness * plain, boldness * restyled)
    assert score(bold) == pytest.approx(score(usual), abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_a_learner_that_ignores_the_image_comes_last_at_95_to_4_to_1(seed):
    uneven = {"mix": (0.95, 0.04, 0.01), "images": 2000}
    blind, frail = answers(seed, 0, 0, **uneven), answers(seed, 4, 0.3, **uneven)
    assert score(blind) == pytest.approx(1 / 3, abs=0.03)
    assert score(blind) < score(frail) < score(answers(seed, 4, 3, **uneven))


def test_a_domain_without_images_gives_a_reason():
    with pytest.raises(Undefined):
        score(answers(0), answers(0, images=0))
