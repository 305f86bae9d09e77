import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from cas_core.estimates import refit as refitting
from cas_core.estimates.refit import Head, Restraint, refit, tempered

CENTRES = 3 * np.eye(4, 20, dtype=np.float32)
HEAD = Head(CENTRES, np.zeros(4, np.float32))


def draw(labels, shift=0, seed=0):
    noise = np.random.default_rng(seed).normal(size=(len(labels), 20))
    return (CENTRES[labels] + 0.7 * noise + shift).astype(np.float32)


def test_from_a_blank_head_the_fit_is_logistic_regression(monkeypatch):
    monkeypatch.setattr(refitting, "_ITERATIONS", 500)
    labels = np.arange(120) % 4
    features = draw(labels) + 3 * np.random.default_rng(1).normal(size=(120, 20)).astype("f")
    blank = np.zeros((120, 4), "f")
    head = refitting._fit_change(
        blank, features, np.eye(4, dtype="f")[labels], np.ones(120, "f"), 0.02
    )
    centred = features - features.mean(0)
    inputs = np.c_[centred / np.sqrt(np.square(centred).sum(1).mean()), np.ones(120)]
    plain = LogisticRegression(C=50, fit_intercept=False, tol=1e-8).fit(inputs, labels)
    assert softmax(head.logits(features), axis=1) == pytest.approx(
        plain.predict_proba(inputs), abs=5e-3
    )


def test_it_gains_on_the_new_images_and_forgets_neither_the_sources_nor_an_absent_class():
    shift = CENTRES[0] + np.eye(20)[10] * 4  # every new image looks like the first class
    every, present = np.arange(400) % 4, np.arange(200) % 2
    sources = draw(every)
    old = tempered(HEAD, sources, every)
    head = refit(
        old, sources, every, draw(present, shift, 1), np.eye(4)[present], Restraint(2, 0.02)
    )
    later = draw(every, shift, 2)
    before, after = (x.answers(later) == every for x in (HEAD, head))
    assert after[every == 1].mean() > before[every == 1].mean() + 0.3
    assert after[every >= 2].mean() > 0.9
    assert np.mean(head.answers(draw(every, seed=3)) == every) > 0.97


def test_tempering_keeps_the_answers_of_a_bold_head_and_lets_it_be_moved():
    labels = np.arange(80) % 4
    features, bold = draw(labels), Head(100 * CENTRES, HEAD.bias)
    calm = tempered(bold, features, labels)
    assert (calm.answers(features) == bold.answers(features)).all()
    assert np.diff(np.sort(calm.logits(features))[:, -2:]).mean() <= 5.001


def test_whitening_is_the_inverse_root_of_the_damped_covariance():
    rng = np.random.default_rng(0)
    first, second = (rng.normal(size=(n, 12)) @ rng.normal(size=(12, 12)) for n in (50, 30))
    covariance = first.T @ first / 50 + second.T @ second / 30
    values, vectors = np.linalg.eigh(covariance)
    plain = vectors / np.sqrt(1 + values / (2 * values.mean())) @ vectors.T
    assert refitting._whitening(first, second)(np.eye(12)) == pytest.approx(plain, abs=1e-4)


def test_it_keeps_an_absent_class_where_the_new_domain_draws_the_classes_together():
    every, present = np.arange(400) % 4, np.arange(200) % 3
    sources, shift = draw(every), np.eye(20)[10] * 4 + CENTRES[3] / 2
    images, later = (0.3 * draw(y, seed=len(y)) + shift for y in (present, every))
    old = tempered(HEAD, sources, every)
    head = refit(old, sources, every, images, np.eye(4)[present], Restraint(2, 0.02))
    right = head.answers(later) == every
    assert right[every == 3].mean() > 0.9
    assert right[every < 3].mean() > 0.9
