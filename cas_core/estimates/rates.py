"""How often a model is right, and what it mistakes for what.

The classes and pairs that a model gets wrong most often.

Risks go by real mistakes. Drift between the sources is the weaker guide to a class's recall, and
the back-test of `class_signals` shows both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cas_core.metrics import Accuracy, Matrix, accuracy, confusion
from cas_core.study.learner import Learner

NAMED = 3


def rates(learner: Learner, *domains: str) -> Accuracy:
    """Accuracy, balanced accuracy and recall over these domains' images together."""
    return accuracy(confusion_in(learner, *domains))


def source_balanced_accuracy(learner: Learner) -> float:
    return rates(learner, *learner.fold.sources).balanced


def confusion_in(learner: Learner, *domains: str) -> np.ndarray:
    """Counts [true, predicted] over these domains' images together."""
    size = len(learner.classes)
    found = map(learner.predictions, domains)
    counts = (confusion(each.labels, each.logits.argmax(axis=1), size) for each in found)
    return sum(counts, np.zeros((size, size), np.int64))


class Confused(NamedTuple):
    first: int
    second: int
    mistakes: int
    images: int


def worst(trouble: Matrix) -> list[int]:
    """The places of the highest values above 0: three, but never all of several."""
    order = np.argsort(-trouble, kind="stable")[: min(NAMED, max(len(trouble) - 1, 1))]
    return [int(index) for index in order if trouble[index] > 0]


def class_trouble(learner: Learner, *domains: str) -> Matrix:
    """For each class, the share of its images that get another name."""
    return 1 - rates(learner, *domains).recall


def pair_trouble(learner: Learner, *domains: str) -> Matrix:
    """For each two classes, the share of their images that get the other's name."""
    _, _, mistakes, images = _pairs(learner, domains)
    with np.errstate(invalid="ignore"):
        return mistakes / images


def confused_pairs(learner: Learner) -> list[Confused]:
    sources = learner.fold.sources
    pairs = _pairs(learner, sources)
    return [Confused(*pairs[:, i].tolist()) for i in worst(pair_trouble(learner, *sources))]


def _pairs(learner: Learner, domains: Sequence[str]) -> np.ndarray:
    """The fields of `Confused` as rows, with a column a pair."""
    counts = confusion_in(learner, *domains)
    first, second = np.triu_indices(len(counts), 1)
    images = counts.sum(axis=1)
    mistakes = (counts + counts.T)[first, second]
    return np.array([first, second, mistakes, images[first] + images[second]])
