"""The restore test, which `cas explain --json` reports: does recall return with the lost units?

1. Split the new images in half, and rank the units by their part in the fall on one half.
2. On the other half, add to the first few what their mean has lost, but no more than brings that
   half's mean back to the sources'.
3. Count the class's recall and false positives there. Then the halves change places.

Adding constants to the head's inputs only shifts the logits, so this says how few units carry the
fall, and not that they tell the class apart. The pages show `explanation.py`'s knock-out instead.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.circuits.head_units import HeadUnits, UnitValues
from cas_core.metrics import Matrix

RANDOM_DRAWS = 20  # of as many units, whose mean is the baseline


def restore_test(head: HeadUnits, cls: int, counts: NDArray[np.int64]) -> pd.DataFrame:
    """Return `recall`, `random_recall` and `false_positive_rate` for each count of restored units.

    A unit that has no part in the fall is never among the chosen, however large the count.
    """
    source_mean, random = head.source.class_means[cls], np.random.default_rng(0)
    found, by_chance, false = np.zeros((3, len(counts)))
    halves = _halves(head.new, cls)
    for choosing, tested in (halves, halves[::-1]):
        room = source_mean - tested.class_means[cls]
        lost = source_mean - choosing.class_means[cls]
        added = lost.clip(np.minimum(room, 0), np.maximum(room, 0))[:, None] * head.weight.T
        parts = lost * (head.weight[cls] - choosing.rivals(cls) @ head.weight)
        chosen = np.argsort(-parts)[: (parts > 0).sum()]
        member = tested.membership[:, cls]
        is_named = _is_named(tested.logits, added[chosen], counts, cls)
        found += is_named @ member
        false += is_named @ (tested.membership.sum(axis=1) - member)
        own_logits, own = tested.logits[member > 0], member[member > 0]
        for _ in range(RANDOM_DRAWS):
            by_chance += _is_named(own_logits, random.permutation(added), counts, cls) @ own
    members, others = head.new.counts[cls], head.new.counts.sum() - head.new.counts[cls]
    curves = {
        "recall": found / members,
        "random_recall": by_chance / RANDOM_DRAWS / members,
        "false_positive_rate": false / (others or np.nan),
    }
    return pd.DataFrame(curves, pd.Index(counts, name="units"))


def _halves(images: UnitValues, cls: int) -> tuple[UnitValues, UnitValues]:
    """Return two halves with as much of the class in each. Copies of an image stay together."""
    ids, first = np.unique(images.ids, return_index=True)
    by_weight = ids[np.argsort(-images.membership[first, cls], kind="stable")]
    in_first = np.isin(images.ids, by_weight[::2])
    return images.select(in_first), images.select(~in_first)


def _is_named(
    logits: NDArray[np.float32], added: Matrix, counts: NDArray[np.int64], cls: int
) -> NDArray[np.bool_]:
    """Return whether each image is taken for the class with so many rows `added`: [counts, n]."""
    shifts = np.vstack([np.zeros(logits.shape[1]), added.cumsum(axis=0)])
    return np.array(
        [(logits + x).argmax(axis=1) == cls for x in shifts[counts.clip(0, len(added))]]
    )
