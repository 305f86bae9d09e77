"""Features with a known answer: a cluster for each class, which a new domain moves."""

import numpy as np

from cas_core.estimates.second_opinion import ModelFeatures


def shifted(seed=0, counts=(80,) * 5, shift=1.0, width=47, nuisance=0.0):
    """A view whose head is right on the sources and often wrong on new images; and their labels.

    The shift pushes every image towards class 1. `nuisance` adds stronger clusters of no class.
    """
    rng, classes = np.random.default_rng(seed), len(counts)
    centres = 3.2 * np.linalg.qr(rng.normal(size=(width, classes)))[0].T
    elsewhere = np.eye(width) - np.linalg.pinv(centres) @ centres
    styles, offset = rng.normal(size=(150, width)) @ elsewhere, rng.normal(size=width) @ elsewhere

    def draw(labels):
        style = nuisance * styles[rng.integers(len(styles), size=len(labels))]
        return centres[labels] + 0.6 * rng.normal(size=(len(labels), width)) + style

    source, target = np.tile(np.arange(classes), 60), np.repeat(np.arange(classes), counts)
    target = rng.permutation(target)
    moved = draw(target) + shift * (centres[1] + 0.6 * offset)
    arrays = (x.astype(np.float32) for x in (draw(source), moved, centres, np.zeros(classes)))
    source_features, *rest = arrays
    return ModelFeatures(source_features, source, *rest), target
