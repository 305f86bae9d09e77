"""Captions, and explanations of planted features: without labels, and spread thin."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cas_core.circuits import explanation as explanation_text
from cas_core.circuits.crops import UNCLEAR, ImageNet, caption, fed_classes
from cas_core.circuits.explanation import explanation, worst_class
from cas_core.circuits.units import is_signed
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report
from cas_core.study.reader import read_study
from tests.support.studies import CLASSES, DOMAINS, NEW_DOMAIN, write_study


def firing(boost, seed=0):
    random = np.random.default_rng(seed)
    images = pd.DataFrame({"domain": np.repeat(DOMAINS, 210), "y": np.arange(840) % 7})
    activation = random.random(840) + boost(images)
    return images.assign(id=random.permutation(840), activation=activation)


@pytest.mark.parametrize(
    ("boost", "sign", "expected"),
    [
        (lambda x: x["y"] == 0, 1, "dog"),
        (lambda x: -1.0 * (x["y"] == 4), -1, "horse"),
        (lambda x: x["y"].isin([0, 2, 4]), 1, "dog, giraffe and horse"),
        (lambda x: x["domain"] == "sketch", 1, "any class in sketch"),
        (lambda x: (x["y"] == 2) & (x["domain"] == "photo"), 1, "giraffe in photo"),
    ],
)
def test_a_caption_names_what_stands_out(boost, sign, expected):
    words = caption(firing(boost), CLASSES, sign, [])
    assert sorted(words.replace(",", "").split()) == sorted(expected.replace(",", "").split())


def test_noise_has_no_clear_meaning():
    words = [caption(firing(lambda _: 0, seed), CLASSES, 1, []) for seed in range(20)]
    assert words == [UNCLEAR] * 20
    silent = firing(lambda _: 0).assign(activation=0.0)
    assert caption(silent, CLASSES, 1, ["pug", "boxer"]) == f"{UNCLEAR} (ImageNet: pug, boxer)"


def test_only_a_layer_that_reaches_both_ways_is_signed():
    values = np.random.default_rng(0).normal(size=(500, 9))
    assert [is_signed(x) for x in (values, values.clip(0), values.clip(-0.17))] == [1, 0, 0]


def test_of_the_imagenet_classes_that_a_unit_feeds_those_of_its_images_are_named():
    weight = np.zeros((100, 2), np.float32)
    weight[:, 0] = np.linspace(1, -1, 100)  # unit 0 feeds the first classes when high
    weight[[2, 1, 50, 97, 98], 1] = 9, 8.5, 9.5, 9, 7  # and the images look like these
    head = ImageNet(weight, np.zeros(100, np.float32), [str(n) for n in range(100)])
    features = np.array([[0, 1]], np.float32)
    assert [fed_classes(head, 0, sign, features) for sign in (1, -1)] == [["2", "1"], ["97"]]


@pytest.fixture
def study(workspace):
    write_study(workspace, **NEW_DOMAIN)
    return read_study(workspace, "planted")


@pytest.mark.parametrize(("domain", "estimated"), [("sketch", False), ("camera", True)])
def test_its_recall_is_that_of_the_other_pages(study, domain, estimated):
    learner = study.learners[0]
    found = explanation(study, learner, domain, cls := worst_class(study, learner, domain))
    before, after = (class_report(study, learner, x).classes["recall"] for x in (None, domain))
    assert (found.source_recall, found.before["recall"]) == pytest.approx(
        (before[cls], after[cls]), abs=1e-4
    )
    assert found.fall == pytest.approx((before - after).max(), abs=1e-4)
    assert found.estimated == estimated == ("an estimated" in explanation_text.fall_sentence(found))
    assert found.units["unit"][0] == f"features/channel/{cls}"


def test_a_fall_that_few_units_cannot_bring_back_is_spread_thin(study):
    found = explanation(study, study.learners[0], "sketch", 0)
    curve = found.curve.assign(recall=np.where(found.curve.index, 0.5, 0.4))
    thin = replace(found, source_recall=0.9, curve=curve)
    assert thin.verdict == "spread thin"
    assert "brings back only 20% of it" in explanation_text.fall_sentence(thin)
    curve = curve.assign(false_positive_rate=np.where(curve.index, 0.3, 0))
    costly = explanation_text.fall_sentence(replace(thin, source_recall=0.5, curve=curve))
    assert "all of the fall, with 30% false positives" in costly


def test_too_few_images_are_refused(workspace):
    write_study(workspace, **NEW_DOMAIN | {"each": 4})
    study = read_study(workspace, "planted")
    for domain, reason in (("sketch", "needs 5 images of 'dog'"), ("camera", "only 20 images")):
        with pytest.raises(Undefined, match=reason):
            explanation(study, study.learners[0], domain, 0)
