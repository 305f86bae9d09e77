"""A unit in a few words: the classes and domains that stand out among its strongest images."""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.circuits.firing import feature_layers, feature_number, strongest
from cas_core.analysis.circuits.units import name_unit
from cas_core.circuits.layers import Unit, unit_id
from cas_core.metrics.calibration import softmax
from cas_core.store.features import Floats
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

UNCLEAR = "no clear meaning"
_TOP_SHARE, _FEWEST_TOP = 0.05, 10
# How far the named classes' share of the strongest images must go from their usual share to all.
_LIFT = 0.5
_BESIDE_THE_FIRST = 1 / 3  # of its excess, for another class to be named too
_BY_CHANCE = 0.01
_MOST_CLASSES, _MOST_FED = 3, 2
_FED_SHARE = 0.05  # of ImageNet's classes
_LEAST_SEEN = 0.1  # a class's mean probability on the unit's images


class ImageNet(NamedTuple):
    """The head that a backbone was published with."""

    weight: Floats  # [classes, d]
    bias: Floats
    names: list[str]


def own_name(study: StudyReader, learner: Learner, unit: str) -> str | None:
    """What a user has called it, under any of its ids."""
    names = study.unit_names.get(learner.id, {})
    return next((names[each] for each in _ids(learner, unit) if each in names), None)


def rename(study: StudyReader, learner: Learner, unit: str, name: str) -> None:
    """An empty name brings the automatic caption back."""
    for each in _ids(learner, unit):
        name_unit(study.folder, learner.id, each, name if each == unit else "")


def caption(images: pd.DataFrame, classes: Sequence[str], sign: int, feeds: Sequence[str]) -> str:
    """`images` as `firing` gives them. `feeds` are ImageNet's classes, if they are known."""
    # Ids are hashes, so the first are a fair draw, and a large domain does not drown the others.
    enough = int(images["domain"].value_counts().median())
    images = images.sort_values("id").groupby("domain").head(enough).reset_index(drop=True)
    size = max(_FEWEST_TOP, int(min(_TOP_SHARE, 1 / len(classes)) * len(images)))
    top = strongest(images, sign, size).index.to_numpy()
    what = _in_a_row(
        [classes[y] for y in _standing_out(images["y"].to_numpy(), top, _MOST_CLASSES)]
    )
    where = _in_a_row(_standing_out(images["domain"].to_numpy(str), top, 1))
    words = f"{what or 'any class'} in {where}" if where else what or UNCLEAR
    return words + (f" (ImageNet: {', '.join(feeds)})" if feeds else "")


def fed_classes(head: ImageNet, number: int, sign: int, features: Floats) -> list[str]:
    """Of the classes that a feature raises most, those that the head sees in its best `features`.

    A channel feeds unrelated classes, so the weights alone name some that have no part here.
    """
    fed = np.argsort(-sign * head.weight[:, number])[: int(_FED_SHARE * len(head.names))]
    seen = softmax(features @ head.weight.T + head.bias).mean(axis=0)
    likeliest = fed[np.argsort(-seen[fed])][:_MOST_FED]
    return [head.names[index] for index in likeliest if seen[index] >= _LEAST_SEEN]


def _ids(learner: Learner, unit: str) -> list[str]:
    """An input of the head gets a second id once the backbone's circuits are measured."""
    if (number := feature_number(learner, unit)) is None:
        return [unit]
    return [unit_id([layer], Unit(0, number)) for layer in feature_layers(learner)]


def _standing_out(among: NDArray, top: NDArray[np.int64], most: int) -> list:
    """The few values that make up most of the `top` rows, and far more than by chance."""
    from scipy.special import bdtrc  # every command would pay for its import

    values, codes, totals = np.unique(among, return_inverse=True, return_counts=True)
    counts, usual = np.bincount(codes[top], minlength=len(values)), totals / len(among)
    excess = counts - usual * len(top)
    if excess.max(initial=0) <= 0:
        return []
    named = np.argsort(-excess, kind="stable")[:most]
    named = named[excess[named] >= _BESIDE_THE_FIRST * excess.max()]
    found, expected = counts[named].sum(), usual[named].sum()
    by_chance = bdtrc(found - 1, len(top), expected) * comb(len(values), len(named))
    is_large = found / len(top) - expected >= _LIFT * (1 - expected)
    return values[named].tolist() if is_large and by_chance < _BY_CHANCE else []


def _in_a_row(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
