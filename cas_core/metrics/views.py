"""What one model sees of its sources and of a new domain, and how the two compare."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cas_core.metrics.calibration import calibrating_scale
from cas_core.metrics.neighbours import Floats, unit

_MOST_COMPARED = 512  # images of each side
_LONGEST_LEAD = 8  # of the first logit over the second, on average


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
        means, centred = self._class_means
        return float(np.square(means[self.labels]).sum() / (np.square(centred).sum() + 1e-12))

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
        (means, source), target = self._class_means, self.target - self.target.mean(axis=0)
        directions = np.linalg.svd(means, full_matrices=False)[2][: len(means) - 1].T
        (own, own_whole), (new, new_whole) = (
            [np.square(part).sum() / len(x) + 1e-12 for part in (x @ directions, x)]
            for x in (source, target)
        )
        return float(new / own * min(own_whole / new_whole, 10))

    @cached_property
    def _class_means(self) -> tuple[Floats, Floats]:
        """[c, d] and the source features [m, d], both about the sources' mean."""
        centred = self.source - self.source.mean(axis=0)
        members = np.eye(len(self.bias), dtype=np.float32)[self.labels].T
        return members @ centred / np.maximum(members.sum(axis=1, keepdims=True), 1), centred

    @cached_property
    def _drawn(self) -> NDArray[np.int64]:
        return np.arange(0, len(self.source), -(-len(self.source) // _MOST_COMPARED))

    @cached_property
    def _cosines(self) -> tuple[Floats, Floats]:
        """Of some source images, and of some new ones, with every other source image."""
        mean = self.source.mean(axis=0)
        source = unit(self.source - mean)
        own = source[self._drawn] @ source.T
        own[np.arange(len(own)), self._drawn] = -1
        new = self.target[:: -(-len(self.target) // _MOST_COMPARED)]
        return own, unit(new - mean) @ source.T
