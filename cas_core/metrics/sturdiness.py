"""The `recommended` score: how sure a model stays of the right class when images are restyled.

1. Fit one temperature to the sources' validation images, so that boldness alone earns nothing.
2. Take each image's probability of its true class: a fifth as it is, four fifths restyled.
3. Average so that domains count alike, and classes within one. Whatever ignores the image then
   scores 1 / c, however uneven the classes are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.errors import Undefined
from cas_core.metrics.calibration import calibrating_scale, log_probabilities

_BLEND = np.array([0.2, 0.8])  # an image gets one of four styles, and stands for all of them


class Answers(NamedTuple):
    """A model's logits [n, c] on one domain's validation images."""

    labels: NDArray[np.int64]
    plain: NDArray[np.float32]
    restyled: NDArray[np.float32]


class Sturdiness(NamedTuple):
    score: float
    # Each image's share of the score if only right answers counted. Ties are judged on these: one
    # mistake moves the temperature, and so every probability, which would pass for much evidence.
    hits: NDArray[np.float64]


def sturdiness(domains: Sequence[Answers]) -> Sturdiness:
    """The mean over domains, classes and images of 0.2 · p(y | z) + 0.8 · p(y | z′). Ours.

    z and z′ [n, c] are the logits of an image as it is and restyled, y [n] is its class, and
    p(· | z) = softmax(z / T), with T fitted by temperature scaling (Guo et al., 2017).
    """
    if not all(len(each.labels) for each in domains):
        raise Undefined("No labelled image is left to measure accuracy on.")
    scale = calibrating_scale([(each.plain, each.labels) for each in domains])
    score, hits = 0.0, []
    for labels, *logits in domains:
        counts = np.bincount(labels)
        weights = 1 / (len(domains) * np.count_nonzero(counts) * counts[labels])
        score += weights @ (_BLEND @ np.exp([log_probabilities(scale * x, labels) for x in logits]))
        hits.append(weights * (_BLEND @ [each.argmax(axis=1) == labels for each in logits]))
    return Sturdiness(float(score), np.concatenate(hits))


def lead_p_value(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """2 Φ(−Σ d / ‖d‖) for the first model's lead d [n] in `hits`, or 1 if it has none.

    If the two are equally good, each image's difference is as likely to have either sign. This is
    Fisher's sign-flip test, two-sided, with the sum under such flips taken as normal.
    """
    from scipy.special import ndtr  # every command would pay for its import

    gaps = first - second
    return float(2 * ndtr(-gaps.sum() / np.linalg.norm(gaps))) if gaps.sum() > 0 else 1.0
