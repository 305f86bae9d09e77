"""A model's linear head, fitted again to a new domain's images, and when not to do that."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cas_core.errors import Undefined
from cas_core.metrics.discriminant import discriminant
from cas_core.metrics.estimates import fewest_images, objection_to_estimate
from cas_core.metrics.neighbours import Axes, Floats
from cas_core.metrics.second_opinion import SecondOpinion, Trust
from cas_core.metrics.views import View

# The constants of this file were chosen on PACS with sketch and art held out.
_MOST_AXES, _SHRINKAGE = 256, 0.3
_NEW, _OLD = 0.5, 0.3
# An opinion flatters the head that was fitted to it, and the more so under another class mix.
_LEAST_GAIN, _LEAST_GAIN_IN_ANOTHER_MIX = 0.02, 0.04


Head = tuple[Floats, Floats]  # weight [c, d] and bias [c]


class Declined(Undefined):
    """A repair would probably do harm, or no good."""


def repaired_head(view: View, panel: Sequence[View], labels: NDArray[np.int64]) -> Head:
    """`view`'s head, fitted to the `panel`'s opinion of the same images and to their `labels` [n].

    A label of -1 is none.
    """
    classes = len(view.bias)
    if len(labels) < (fewest := fewest_images(classes)):
        raise Declined(
            f"A repair needs {fewest} images besides those kept for checking it, "
            f"and there are only {len(labels)}."
        )
    second, known = SecondOpinion(panel, labels), labels >= 0
    if known.mean() < 0.5 and (objection := _objection(second.trust)):
        raise Declined(objection)
    if not known.any() and (alien := objection_to_estimate(len(labels), classes, second.trust)):
        raise Declined(alien)
    shares = second.probabilities([each.target for each in panel])
    shares[known] = np.eye(classes)[labels[known]]
    # The old head keeps its say unless the labels are better served without it.
    weight, bias = max(
        (refit(view, shares, old) for old in (_OLD, 0)[: 1 + known.any()]),
        key=lambda head: np.sum((view.target @ head[0].T + head[1]).argmax(axis=1) == labels),
    )
    before, after = (
        shares[np.arange(len(shares)), logits.argmax(axis=1)].mean()
        for logits in (view.logits(view.target), view.target @ weight.T + bias)
    )
    risky = second.trust.same_mix < 0.5 and not known.any()
    least = 0 if known.any() else _LEAST_GAIN_IN_ANOTHER_MIX if risky else _LEAST_GAIN
    if after - before <= least:
        mix = "The classes come in other proportions than in the sources, which misleads a repair. "
        raise Declined(
            f"{mix * risky}It would change the accuracy by an estimated "
            f"{100 * (after - before):+.1f} points, which is too little to rule out harm."
        )
    return weight, bias


def refit(view: View, shares: Floats, old: float) -> Head:
    """A head for the view's new images, whose classes have the probabilities `shares` [n, c].

    logits = 0.5 · a discriminant fitted to them + `old` · the old calibrated logits + log mix
    """
    axes = Axes.of(view.target, min(_MOST_AXES, len(shares) // 4))
    weight, bias = discriminant((view.target - axes.mean) @ axes.directions, shares, _SHRINKAGE)
    weight = weight @ axes.directions.T
    old_weight, old_bias = view.scale * view.weight, view.scale * (view.bias + view.recentring / 2)
    bias = _NEW * (bias - weight @ axes.mean) + old * old_bias + np.log(shares.mean(axis=0) + 1e-3)
    return (_NEW * weight + old * old_weight).astype(np.float32), bias.astype(np.float32)


def _objection(trust: Trust) -> str | None:
    if trust.shift < 0.5:
        return "These images look like the sources' own, so there is no shift to adapt to."
    if trust.clustering < 0.5:
        return (
            "Even on the sources, images that look alike to the model are often of different "
            "classes, so adapting to these would probably do harm."
        )
    return None
