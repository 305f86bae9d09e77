"""Whether two learners' accuracies on the same images differ by more than chance."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cas_core.errors import Undefined

_DRAWS = 20_000

Correct = Sequence[NDArray[np.bool_]]  # for each domain, which images a learner names correctly


def paired_test(first: Correct, second: Correct) -> float:
    """The two-sided p of the gap in mean accuracy over domains, each domain counting alike.

    If the two are equally good, each image that only one gets right is a coin toss. Those coins are
    tossed again, with a fixed seed. Where the domains are of one size this is McNemar's exact test.
    """
    if not all(map(len, first)):
        raise Undefined("A paired test needs images in every domain.")
    gaps = [ours.astype(int) - theirs for ours, theirs in zip(first, second, strict=True)]
    disputed = np.array([np.count_nonzero(gap) for gap in gaps])
    weights = np.array([1 / len(gap) for gap in gaps])
    wins = np.random.default_rng(0).binomial(disputed, 0.5, (_DRAWS, len(gaps)))
    observed = abs(sum(gap.mean() for gap in gaps))
    return float(np.mean(np.abs((2 * wins - disputed) @ weights) >= observed - 1e-12))
