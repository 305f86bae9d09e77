"""What a user should know of an assessed folder before trusting a figure for it."""

import numpy as np

from cas_core.metrics.resampling import FEWEST_IMAGES
from cas_core.study.learner import Learner

_FEW_IMAGES = 100
_DIFFERENT_MIX = 0.25  # the share of images that would have to change class


def sample_warnings(learner: Learner, domain: str) -> list[str]:
    """Where a new domain's images are few, or their classes are mixed unlike the sources'."""
    found, classes = learner.predictions(domain), len(learner.classes)
    labelled = bool((found.labels >= 0).all())
    mix = np.bincount(found.labels if labelled else found.logits.argmax(axis=1), None, classes)
    sources = np.concatenate([learner.predictions(s).labels for s in learner.fold.sources])
    gap = mix / mix.sum() - np.bincount(sources, None, classes) / len(sources)
    warnings = []
    if mix.sum() < max(_FEW_IMAGES, FEWEST_IMAGES * classes):
        warnings.append(
            f"There are only {mix.sum()} images for {classes} classes, so these figures are rough."
        )
    if np.abs(gap).sum() / 2 > _DIFFERENT_MIX:
        most = gap.argmax()
        warnings.append(
            f"The {'' if labelled else 'predicted '}class mix differs from the sources': "
            f"{learner.classes[most]!r} makes up {mix[most] / mix.sum():.0%}, against "
            f"{mix[most] / mix.sum() - gap[most]:.0%}. The scores that see these images "
            "assume a like mix."
        )
    return warnings
