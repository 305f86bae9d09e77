"""A few labels that measure a whole domain: a stratified sample, and its estimator.

1. Sort the images by the estimated chance that the model is right, cut them into strata of equal
   size, and draw one image from each.
2. The mean of anything over the domain is the mean of its estimate, plus the weighted mean of the
   estimate's errors on the sample. This is unbiased however poor the estimate is, and the better
   that is, the narrower the interval (the difference estimator, or prediction-powered inference).
3. With one image a stratum, the variance comes from the differences between neighbouring strata.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cas_core.metrics import Z_90, Integers, Matrix

# A sample in which the estimate made no error does not show that it makes none. So the variance
# counts this many more images on which it is wholly wrong.
_UNSEEN_ERRORS = 1


class Strata(NamedTuple):
    """One sample, as positions in the arrays of a domain's images."""

    drawn: Integers  # one image of each stratum, in their order
    sizes: Matrix  # of the strata
    known: Integers  # labelled before the draw, and so in no stratum
    frame: int  # it was drawn from so many first images, which of a large domain are a fair draw


def draw_strata(
    chances: Matrix, count: int, random: np.random.Generator
) -> tuple[Integers, Matrix]:
    """Return the positions of `count` images, one from each stratum of `chances`, and its size."""
    shuffled = random.permutation(len(chances))
    order = shuffled[np.argsort(chances[shuffled], kind="stable")]
    strata = np.array_split(order, min(count, len(order)))
    drawn = np.array([random.choice(stratum) for stratum in strata])
    return drawn, np.array([len(stratum) for stratum in strata], float)


def corrected_mean(
    estimates: Matrix, truths: Matrix, samples: Sequence[Strata]
) -> tuple[float, float]:
    """Return the mean of `truths` [n] over all images, and half the width of its 90 % interval.

    `truths` is read only at the samples' images, and `estimates` [n] must not depend on their
    labels. Several samples count by their sizes.
    """
    errors = truths - estimates
    means, variances = [], []
    for drawn, sizes, known, frame in samples:
        total = sizes.sum() + len(known)
        correction = (sizes @ errors[drawn] + errors[known].sum()) / total
        means.append(estimates[:frame].mean() + correction)
        steps = np.diff(errors[drawn])
        within = np.sum(steps**2) / (2 * max(len(steps), 1)) + _UNSEEN_ERRORS / len(drawn)
        of_frame = truths[drawn].var() * max(1 / frame - 1 / len(truths), 0)
        variances.append(within * np.sum(sizes * (sizes - 1)) / total**2 + of_frame)
    shares = np.array([len(sample.drawn) for sample in samples], float)
    shares /= shares.sum()
    return float(shares @ means), Z_90 * float(np.sqrt(shares**2 @ variances))
