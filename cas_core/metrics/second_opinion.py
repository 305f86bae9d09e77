"""A second opinion on a new domain's images, from their own features and no label.

A model that fails on a domain often still keeps each class's images together there. So:

1. Start from the models' calibrated logits, with half of the domain's mean shift taken out.
2. Link each image to its nearest neighbours in all the models' features at once.
3. Three times: spread the class probabilities along the links (Zhou et al., "Learning with Local
   and Global Consistency", 2004), fit a linear discriminant to them, and add up the three kinds
   of evidence: the heads', the discriminant's and the neighbours'. Each time, check the class mix.
4. Where nothing has shifted, or the features do not keep classes together even on the sources,
   fall back on the heads. Where the neighbours can only echo the heads, be less sure.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.metrics.calibration import softmax
from cas_core.metrics.class_mix import balancing_bias, mix_likeness
from cas_core.metrics.discriminant import discriminant
from cas_core.metrics.neighbours import Axes, Floats, Links, mean_over, nearest, unit
from cas_core.metrics.views import View


class _Weights(NamedTuple):
    heads: float
    discriminant: float
    neighbours: float


# Chosen on PACS with sketch and art held out.
_WHILE_FITTING, _AT_THE_END = _Weights(0.4, 0.5, 0.25), _Weights(0.4, 0.2, 1)
_ROUNDS, _STEPS, _PASSED_ON, _SHARPENING = 3, 4, 0.9, 1.5
_WHITENING, _FLOOR = 0.75, 0.005
_DOUBT_LEFT = 0.3  # around an image that is to be labelled
_LEAST_DOUBT = 0.3  # so that sure groups are asked about too: they can be wrong as a whole


class Trust(NamedTuple):
    """What the images say of the opinion itself."""

    shift: float  # 0 for images like the sources', 1 for a clear shift
    clustering: float  # 0 where neighbours say nothing of a class, 1 where they can be relied on
    echo: float  # the log of the distance from the sources, where features have collapsed; else 0
    class_signal: float  # see `View`
    same_mix: float  # see `mix_likeness`
    certainty: float  # the opinion's mean highest probability
    source_accuracy: float


class SecondOpinion:
    """Fitted to the views' new images, it then judges any. A label [n] of -1 is none."""

    def __init__(self, views: Sequence[View], labels: NDArray[np.int64] | None = None) -> None:
        targets, classes = [view.target for view in views], len(views[0].bias)
        images, source_mix = len(targets[0]), views[0].source_mix
        merit = np.array([1 / (1.02 - view.source_accuracy) for view in views], np.float32)
        self._views, self._merit, self._votes = views, merit, merit**2 / (merit**2).sum()
        self._axes = [Axes.of(x, min(np.clip(2 * classes, 96, 256), images // 6)) for x in targets]
        self._count = max(round(1.6 * np.sqrt(images / classes)), 2)

        heads, (coarse, self._fine) = self._heads(targets, 0.5), self._places(targets)
        links = nearest(self._fine, self._fine, min(self._count, images))
        self._links, logits = links + links.T, heads
        self._given = self._label_votes(labels)
        for _ in range(_ROUNDS):
            shares = (self._spread(softmax(logits)) + self._given) ** _SHARPENING
            self._shares = shares / shares.sum(axis=1, keepdims=True)
            self._discriminant = discriminant(coarse, self._shares, shrinkage=0.1)
            logits = self._evidence(_WHILE_FITTING, heads, coarse, self._links)
            logits += balancing_bias(logits, source_mix)
        logits = self._evidence(_AT_THE_END, heads, coarse, links)
        self._bias = balancing_bias(logits, source_mix)

        self.trust = self._trust(logits + self._bias, targets)

    def probabilities(self, features: Sequence[Floats]) -> Floats:
        """[n, c], from each view's features [n, d] of the same images."""
        coarse, fine = self._places(features)
        links = nearest(fine, self._fine, min(self._count, len(self._fine)))
        logits = self._evidence(_AT_THE_END, self._heads(features, 0.5), coarse, links)
        return self._blend(logits + self._bias, features, self.trust)

    def worth_labelling(self, count: int) -> NDArray[np.int64]:
        """Rows of the fitted images: the middles of doubtful neighbourhoods, one from each."""
        reach = self._links.multiply(1 / self._links.sum(axis=1)[:, None]).T.tocsr()
        doubt = 1 - self._shares.max(axis=1) + _LEAST_DOUBT
        chosen = np.zeros(min(count, len(doubt)), np.int64)
        for place in range(len(chosen)):
            worth = reach @ doubt
            worth[chosen[:place]] = -1
            chosen[place] = worth.argmax()
            doubt[self._links[[chosen[place]]].indices] *= _DOUBT_LEFT
        return chosen

    def _trust(self, logits: Floats, features: Sequence[Floats]) -> Trust:
        distance, clustering, collapse, class_signal, accuracy = self._votes @ [
            (v.distance, v.clustering, v.collapse, v.class_signal, v.source_accuracy)
            for v in self._views
        ]
        trust = Trust(
            shift=float(np.interp(distance, (1.03, 1.15), (0, 1))),
            clustering=float(np.interp(clustering, (0.3, 0.7), (0, 1))),
            echo=float(np.interp(collapse, (0.5, 0.75), (0, np.log(np.clip(distance, 1, 5))))),
            class_signal=float(class_signal),
            same_mix=mix_likeness(softmax(logits).mean(axis=0), self._views[0].source_mix),
            certainty=np.nan,
            source_accuracy=float(accuracy),
        )
        certainty = self._blend(logits, features, trust).max(axis=1).mean()
        return trust._replace(certainty=float(certainty))

    def _blend(self, logits: Floats, features: Sequence[Floats], trust: Trust) -> Floats:
        share, heads = trust.shift * trust.clustering, self._heads(features, 0)
        return share * softmax(logits / (1 + trust.echo)) + (1 - share) * softmax(heads)

    def _heads(self, features: Sequence[Floats], recentred: float) -> Floats:
        parts = zip(self._views, self._votes, features, strict=True)
        return np.sum(
            [vote * v.scale * (v.logits(x) + recentred * v.recentring) for v, vote, x in parts], 0
        )

    def _places(self, features: Sequence[Floats]) -> tuple[Floats, Floats]:
        """A few axes for the discriminant, and many, whitened, for finding neighbours."""
        coarse, fine, few = [], [], 2 * len(self._views[0].bias)
        for axes, weight, x in zip(self._axes, np.sqrt(self._merit), features, strict=True):
            place = axes.place(x)
            coarse.append(weight * unit(place[:, :few]))
            fine.append(weight * unit(place / axes.spreads**_WHITENING))
        return np.hstack(coarse), np.hstack(fine)

    def _spread(self, start: Floats) -> Floats:
        shares = start
        for _ in range(_STEPS):
            shares = _PASSED_ON * mean_over(self._links, shares) + (1 - _PASSED_ON) * start
        return shares

    def _label_votes(self, labels: NDArray[np.int64] | None) -> Floats:
        """[n, c]. Labels reach their neighbourhoods, and together weigh as much as the guesses."""
        votes = np.zeros((len(self._fine), len(self._views[0].bias)), np.float32)
        if labels is not None and (known := labels >= 0).any():
            votes[known, labels[known]] = 1 / known.mean()
        return self._spread(votes)

    def _evidence(self, weights: _Weights, heads: Floats, coarse: Floats, links: Links) -> Floats:
        weight, bias = self._discriminant
        if self._given.any():
            heads = np.log(softmax(heads) + mean_over(links, self._given) + 1e-12)
        return (
            weights.heads * heads
            + weights.discriminant * (coarse @ weight.T + bias)
            + weights.neighbours * np.log(mean_over(links, self._shares) + _FLOOR)
        )
