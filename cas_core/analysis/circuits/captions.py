"""A unit in a few words: the classes and domains that stand out among its strongest images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc, softmax

from cas_core.analysis.circuits.firing import feature_layers, feature_number, strongest
from cas_core.analysis.circuits.units import name_unit
from cas_core.circuits.layers import Unit, unit_id
from cas_core.store.features import Floats
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

UNCLEAR = "no clear meaning"
_TOP_SHARE, _FEWEST_TOP = 0.05, 10
# How far a name's share of the strongest images must go from its usual share towards all of them.
_CLASS_LIFT, _DOMAIN_LIFT = 0.25, 0.4
_BY_CHANCE = 0.01
_MOST_NAMES = 2
_FED_SHARE = 0.05  # of ImageNet's classes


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
    images = images.sort_values("id").groupby("domain").head(enough)
    top = strongest(images, sign, max(_FEWEST_TOP, int(_TOP_SHARE * len(images))))
    what = " and ".join(classes[y] for y in _standing_out(top["y"], images["y"], _CLASS_LIFT))
    where = " and ".join(_standing_out(top["domain"], images["domain"], _DOMAIN_LIFT))
    words = f"{what or 'any class'} in {where}" if where else what or UNCLEAR
    return words + (f" (ImageNet: {', '.join(feeds)})" if feeds else "")


def fed_classes(head: ImageNet, number: int, sign: int, features: Floats) -> list[str]:
    """Of the classes that a feature raises most, those that the head sees in its best `features`.

    A channel feeds unrelated classes, so the weights alone name some that have no part here.
    """
    fed = np.argsort(-sign * head.weight[:, number])[: int(_FED_SHARE * len(head.names))]
    seen = softmax(features @ head.weight.T + head.bias, axis=1).mean(axis=0)
    return [head.names[index] for index in fed[np.argsort(-seen[fed])][:_MOST_NAMES]]


def _ids(learner: Learner, unit: str) -> list[str]:
    """An input of the head gets a second id once the backbone's circuits are measured."""
    if (number := feature_number(learner, unit)) is None:
        return [unit]
    return [unit_id([layer], Unit(0, number)) for layer in feature_layers(learner)]


def _standing_out(top: pd.Series, among: pd.Series, lift: float) -> list:
    counts, usual = top.value_counts(), among.value_counts(normalize=True)
    expected = usual[counts.index]
    by_chance = bdtrc(counts.to_numpy() - 1, len(top), expected.to_numpy()) * len(usual)
    large = counts / len(top) - expected >= lift * (1 - expected)
    return list(counts.index[np.asarray(large) & (by_chance < _BY_CHANCE)][:_MOST_NAMES])
