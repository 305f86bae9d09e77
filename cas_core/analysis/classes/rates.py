"""How often a model is right, and what it mistakes for what."""

import numpy as np

from cas_core.metrics.accuracy import Accuracy, accuracy, confusion
from cas_core.study.learner import Learner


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
