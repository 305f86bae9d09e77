"""The `recommended` score: how sure a model stays of the right class when images are restyled.

1. Fit one temperature to the sources' validation images, so that boldness alone earns nothing.
2. Take each image's probability of its true class: a fifth as it is, four fifths restyled.
3. Average so that domains count alike, and classes within one. Whatever ignores the image then
   scores 1 / c, however uneven the classes are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cas_core.data.splits import image_set
from cas_core.errors import Undefined
from cas_core.metrics import Floats, Integers, calibrating_scale, log_probabilities
from cas_core.ranking.cautions import may_have_seen_validation
from cas_core.settings.measurements import RESTYLED
from cas_core.study.learner import Learner
from cas_core.study.memo import cached

_RESTYLED_SHARE = 0.8  # an image gets one of four styles, and stands for all of them


class RestyledLogits(NamedTuple):
    """A model's logits [n, c] on one domain's validation images, as they are and restyled."""

    labels: Integers
    plain: Floats
    restyled: Floats


def robustness(domains: Sequence[RestyledLogits]) -> float:
    """Return the mean over domains, classes and images of 0.2 · p(y | z) + 0.8 · p(y | z′). Ours.

    z and z′ [n, c] are the logits of an image as it is and restyled, y [n] is its class, and
    p(· | z) = softmax(z / T), with T fitted by temperature scaling (Guo et al., 2017).
    """
    if not all(len(each.labels) for each in domains):
        raise Undefined("No labelled image is left to measure accuracy on.")
    scale = calibrating_scale([(each.plain, each.labels) for each in domains])
    scores = []
    for labels, plain, restyled in domains:
        sure = (1 - _RESTYLED_SHARE) * np.exp(log_probabilities(scale * plain, labels))
        sure += _RESTYLED_SHARE * np.exp(log_probabilities(scale * restyled, labels))
        scores.append(np.average(sure, weights=1 / np.bincount(labels)[labels]))
    return float(np.mean(scores))


def recommended(learner: Learner) -> float:
    """Return a model's `robustness` on its sources."""
    if repaired := learner.record.repaired:
        raise Undefined(f"It has seen {repaired.domain!r}, so no source-only score is its own.")
    if doubt := may_have_seen_validation(learner):
        raise Undefined(doubt)
    if (stored := learner.stored_statistic("recommended.score")) is not None:
        return float(stored)
    return float(_on_sources(learner))


@cached(disk=True)  # so that a command need not import the optimiser
def _on_sources(learner: Learner) -> np.ndarray:
    domains = []
    for source in learner.fold.sources:
        images = image_set(learner.fold, source)
        plain = learner.predictions(images)
        restyled = learner.predictions(images.replace(shift=RESTYLED))
        known = plain.labels >= 0
        domains.append(
            RestyledLogits(plain.labels[known], plain.logits[known], restyled.logits[known])
        )
    return np.array(robustness(domains))
