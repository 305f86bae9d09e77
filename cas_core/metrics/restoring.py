"""Which of a linear head's inputs carry a class's fall, and the test that restores them.

Unit j's part in the fall of class k is (s_j − t_j)(W[k, j] − Σ_r p_r W[r, j]). s and t are its
means on the class's source images and on its new ones, and p_r is the share of the class's mistakes
that go to class r. The parts add up to the fall of the mean margin over those rivals.

The restore test ranks the units on one half of the new images and adds s − t to the first few on
the other half, but no more than brings that half's mean to s. Then the halves change places.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

_RANDOM_DRAWS = 20


class Images(NamedTuple):
    ids: NDArray[np.int64]  # copies of an image share theirs
    features: Floats  # [n, d]
    logits: Floats  # [n, c]
    member: Floats  # [n]: 1 for an image of the class and 0 for another, or the chance of it

    def part(self, rows: NDArray) -> "Images":
        return Images(*(each[rows] for each in self))

    @property
    def mean(self) -> Floats:
        return self.member @ self.features / self.member.sum()


class Curves(NamedTuple):
    """An entry for each number of restored units."""

    recall: Floats
    random_recall: Floats  # the mean over draws of as many random units
    false_positive_rate: Floats  # the share of the other classes' images that are then taken for k


def rival_shares(images: Images, k: int) -> Floats:
    """p [c]. With no mistake, the classes that came second stand in."""
    answers = images.logits.argmax(axis=1)
    if not images.member[answers != k].any():
        others = np.arange(images.logits.shape[1]) != k
        answers = np.where(others, images.logits, -np.inf).argmax(axis=1)
    counts = np.bincount(answers, images.member * (answers != k), images.logits.shape[1])
    return counts / counts.sum()


def parts(source_mean: Floats, images: Images, weight: Floats, k: int) -> Floats:
    """Each unit's part in the fall, [d]."""
    return (source_mean - images.mean) * (weight[k] - rival_shares(images, k) @ weight)


def restore_test(
    source_mean: Floats, images: Images, weight: Floats, k: int, counts: NDArray[np.int64]
) -> Curves:
    """A unit that has no part in the fall is never among the chosen, however large the count."""
    halves = _halves(images)
    random, width = np.random.default_rng(0), len(source_mean)
    found, by_chance, false = np.zeros((3, len(counts)))
    for choosing, tested in (halves, halves[::-1]):
        room = source_mean - tested.mean
        lost = np.clip(source_mean - choosing.mean, np.minimum(room, 0), np.maximum(room, 0))
        steps = lost[:, None] * weight.T  # what each unit adds to the logits
        part = parts(source_mean, choosing, weight, k)
        named = _named(tested.logits, steps, np.argsort(-part)[: (part > 0).sum()], counts, k)
        found += named @ tested.member
        false += named @ (1 - tested.member)
        own = tested.part(tested.member > 0)
        for _ in range(_RANDOM_DRAWS):
            named = _named(own.logits, steps, random.permutation(width), counts, k)
            by_chance += named @ own.member / _RANDOM_DRAWS
    members, others = images.member.sum(), (1 - images.member).sum()
    return Curves(found / members, by_chance / members, false / (others or np.nan))


def _halves(images: Images) -> tuple[Images, Images]:
    """Each has as much of the class as the other, and copies stay together."""
    ids, first = np.unique(images.ids, return_index=True)
    in_first = np.isin(images.ids, ids[np.argsort(-images.member[first], kind="stable")[::2]])
    return images.part(in_first), images.part(~in_first)


def _named(
    logits: Floats, steps: Floats, order: NDArray[np.int64], counts: NDArray[np.int64], k: int
) -> NDArray[np.bool_]:
    """Whether each image is taken for k once the first units in `order` are back: [counts, n]."""
    shifts = np.concatenate([np.zeros_like(steps[:1]), steps[order].cumsum(axis=0)])
    return np.array([(logits + x).argmax(axis=1) == k for x in shifts[counts.clip(0, len(order))]])
