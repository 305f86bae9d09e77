"""What one model sees of its sources and of a new domain, and how the two compare."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cas_core.metrics.calibration import calibrating_scale
from cas_core.metrics.neighbours import Floats, unit

_MOST_COMPARED = 512  # images of each side
_LONGEST_LEAD = 8  # of the first logit over the second, on average
_ENOUGH_FOR_A_MEAN, _FOLDS = 30, 5
_ALL = slice(None)

Rows = slice | NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class View:
    source: Floats  # [m, d]: the features of validation images
    labels: NDArray[np.int64]  # [m]
    target: Floats  # [n, d]
    weight: Floats  # [c, d]: the model's head
    bias: Floats

    def logits(self, features: Floats) -> Floats:
        return features @ self.weight.T + self.bias

    @cached_property
    def scale(self) -> float:
        """It calibrates the logits. The cap leaves room for doubt in a model with no mistake."""
        logits = self.logits(self.source)
        lead = np.diff(np.sort(logits, axis=1)[:, -2:]).mean()
        return min(calibrating_scale([(logits, self.labels)]), _LONGEST_LEAD / float(lead + 1e-9))

    @cached_property
    def source_accuracy(self) -> float:
        return float(np.mean(self.logits(self.source).argmax(axis=1) == self.labels))

    @cached_property
    def source_mix(self) -> Floats:
        counts = np.bincount(self.labels, minlength=len(self.bias))
        return (counts / counts.sum()).astype(np.float32)

    @cached_property
    def recentring(self) -> Floats:
        """What moving the new images' mean onto the sources' adds to every image's logits."""
        return self.weight @ (self.source.mean(axis=0) - self.target.mean(axis=0))

    @property
    def distance(self) -> float:
        """How far a new image is from the nearest source image, over how far a source image is.

        It is 1 where nothing has shifted, whatever the mix of classes.
        """
        own, new = ((1 - cosines.max(axis=1)).mean() for cosines in self._cosines)
        return float(new / max(own, 1e-6))

    @property
    def collapse(self) -> float:
        """The share of the sources' variance that lies between classes: near 1 for features that
        were trained on this very task, and hold little but the head's own answer."""
        return _variance(self._class_means(_ALL)[self.labels]) / _variance(self._centred)

    @property
    def clustering(self) -> float:
        """How well a source image's nearest neighbour tells its class: 0 chance, 1 as the head."""
        neighbours = self.labels[self._cosines[0].argmax(axis=1)]
        right, chance = np.mean(neighbours == self.labels[self._drawn]), (self.source_mix**2).sum()
        return float((right - chance) / max(self.source_accuracy - chance, 0.01))

    @cached_property
    def class_signal(self) -> float:
        """How much the new images vary along the differences between the sources' class means.

        It is that variance's share of their whole variance, over the same share in the sources;
        and at most ten times that variance over the sources' own, since noise hardly varies at all.
        """
        source, target = self._centred, self.target - self.target.mean(axis=0)
        along = []
        for fitted, tested in self._splits():
            means = self._class_means(fitted)
            directions = np.linalg.svd(means, full_matrices=False)[2][: len(means) - 1].T
            along.append([_variance(x @ directions) for x in (source[tested], target)])
        own, new = np.mean(along, axis=0)
        return float(new / own * min(_variance(source) / _variance(target), 10))

    def _splits(self) -> list[tuple[Rows, Rows]]:
        """Means of few images fit those very images, so they are then tested on the others."""
        if len(self.labels) >= _ENOUGH_FOR_A_MEAN * len(self.bias):
            return [(_ALL, _ALL)]
        fold = np.argsort(self.labels, kind="stable").argsort() % _FOLDS
        return [(fold != each, fold == each) for each in np.unique(fold)]

    def _class_means(self, rows: Rows) -> Floats:
        """[c, d], of these source images."""
        members = np.eye(len(self.bias), dtype=np.float32)[self.labels[rows]].T
        return members @ self._centred[rows] / np.maximum(members.sum(axis=1, keepdims=True), 1)

    @cached_property
    def _centred(self) -> Floats:
        return self.source - self.source.mean(axis=0)

    @cached_property
    def _drawn(self) -> NDArray[np.int64]:
        return np.arange(0, len(self.source), -(-len(self.source) // _MOST_COMPARED))

    @cached_property
    def _cosines(self) -> tuple[Floats, Floats]:
        """Of some source images, and of some new ones, with every other source image."""
        source = unit(self._centred)
        own = source[self._drawn] @ source.T
        own[np.arange(len(own)), self._drawn] = -1
        new = self.target[:: -(-len(self.target) // _MOST_COMPARED)]
        return own, unit(new - self.source.mean(axis=0)) @ source.T


def _variance(centred: Floats) -> float:
    return float(np.square(centred).sum() / len(centred) + 1e-12)
