"""The `recommended` score: how sure a learner stays of the right class when images are restyled.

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

_BLEND = np.array([0.2, 0.8])  # an image gets one of four styles, and stands for all of them
_MOST_CALIBRATING = 500  # images of a domain


class Answers(NamedTuple):
    """A learner's logits [n, c] on one domain's validation images."""

    labels: NDArray[np.int64]
    plain: NDArray[np.float32]
    restyled: NDArray[np.float32]


class Sturdiness(NamedTuple):
    score: float
    # Each image's share of the score if only right answers counted. Ties are judged on these: one
    # mistake moves the temperature, and so every probability, which would pass for much evidence.
    hits: NDArray[np.float64]


def sturdiness(domains: Sequence[Answers]) -> Sturdiness:
    if not all(len(each.labels) for each in domains):
        raise Undefined("No labelled image is left to measure accuracy on.")
    scale, score, hits = _calibrating_scale(domains), 0.0, []
    for labels, *logits in domains:
        counts = np.bincount(labels)
        weights = 1 / (len(domains) * np.count_nonzero(counts) * counts[labels])
        score += weights @ (
            _BLEND @ np.exp([_log_probabilities(scale * x, labels) for x in logits])
        )
        hits.append(weights * (_BLEND @ [each.argmax(axis=1) == labels for each in logits]))
    return Sturdiness(float(score), np.concatenate(hits))


def lead_p_value(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """The two-sided p of the first learner's lead in `hits`, or 1 if it has none.

    If the two are equally good, each image's difference is as likely to have either sign. The sum
    under such flips is taken as normal.
    """
    from scipy.special import ndtr  # every command would pay for its import

    gaps = first - second
    return float(2 * ndtr(-gaps.sum() / np.linalg.norm(gaps))) if gaps.sum() > 0 else 1.0


def _calibrating_scale(domains: Sequence[Answers]) -> float:
    """The inverse temperature under which the true classes are most likely."""
    from scipy.optimize import minimize_scalar

    strides = (slice(None, None, -(-len(each.labels) // _MOST_CALIBRATING)) for each in domains)
    samples = [(d.plain[s], d.labels[s]) for d, s in zip(domains, strides, strict=True)]

    def loss(log_scale: float) -> float:
        return -sum(_log_probabilities(np.exp(log_scale) * x, y).mean() for x, y in samples)

    return float(np.exp(minimize_scalar(loss, bounds=(-6, 4), method="bounded").x))


def _log_probabilities(logits: NDArray, labels: NDArray[np.int64]) -> NDArray[np.float64]:
    gaps = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return gaps[np.arange(len(labels)), labels] - np.log(np.exp(gaps).sum(axis=1))
