"""How strongly a unit fires on each image, from what the study has stored. No network runs."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.circuits.units import node_effects
from cas_core.analysis.classes.outlook import outlook
from cas_core.analysis.classes.truth import truth
from cas_core.circuits.layers import Layer, Unit, parse_unit, unit_id
from cas_core.errors import CasError, Undefined
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader

FEATURES = "features"  # stands for the site of what the head reads, where no circuit has it
_MOST_IMAGES = 4096
_ALIKE = 0.8  # a channel's correlation with its feature. A ViT normalises between the two
_AS_FAR, _ENOUGH_FOR_SIGNS = 0.7, 128


class _Seen(NamedTuple):
    ids: NDArray[np.int64]
    classes: NDArray[np.int64]
    values: NDArray[np.floating]  # [n, width]


@cached()
def feature_layers(learner: Learner) -> tuple[Layer, ...]:
    """The names of what the head reads: the last site's channels if it is those, and `features`."""
    source = learner.fold.sources[0]
    own = Layer(FEATURES, "channel", learner.features(source).weight.shape[1])
    with suppress(Undefined):
        backbone = learner.with_units("backbone")
        last, found = backbone.table(source).layers[-1], backbone.sample(source).activations
        if last.width == own.width and len(found.features) > 2:
            units, features = (
                pd.DataFrame(x, dtype=float) for x in (found.units[-1], found.features)
            )
            varied = (units.std() > 0) & (features.std() > 0)
            if units.loc[:, varied].corrwith(features.loc[:, varied]).median() > _ALIKE:
                return last, own
    return (own,)


def feature_id(learner: Learner, number: int) -> str:
    return unit_id(feature_layers(learner), Unit(0, number))


def feature_number(learner: Learner, unit: str) -> int | None:
    """Which of the head's inputs the unit is, if it is one and the study holds those."""
    try:
        return parse_unit(feature_layers(learner), unit).number
    except CasError:
        return None


@cached()
def firing(study: StudyReader, learner: Learner, unit: str) -> pd.DataFrame:
    """A row an image, with its `domain`, `id`, class `y` and the unit's mean `activation`.

    Without a label, `y` is the likeliest class. An input of the head is known on every image that
    the model did not train on, and another unit on those that its circuits were measured on.
    """
    parts = []
    for domain in learner.sources_first:
        with suppress(Undefined):
            (ids, classes, values), number = _layer(study, learner, domain, unit)
            columns = {"domain": domain, "id": ids, "y": classes}
            parts.append(pd.DataFrame(columns | {"activation": values[:, number].astype(float)}))
    if not parts:
        raise Undefined(f"The study holds no activations of {unit}.")
    return pd.concat(parts, ignore_index=True).drop_duplicates(["domain", "id"])


def is_signed(layer: NDArray[np.floating]) -> bool:
    """Whether its units [n, width] typically fire below zero as they do above, as a ViT's do."""
    low, middle, high = np.quantile(layer, [0.02, 0.5, 0.98], axis=0)
    return bool(np.mean((low < 0) & (middle - low > _AS_FAR * (high - middle))) > 0.5)


@cached()
def pole(study: StudyReader, learner: Learner, unit: str, cls: int | None) -> int:
    """1, or -1 for a signed unit that marks this class in the sources by being low."""
    with suppress(Undefined):
        (*_, layer), _ = _layer(study, learner, learner.fold.sources[0], unit)
        if is_signed(layer[:_ENOUGH_FOR_SIGNS]):
            images = firing(study, learner, unit)
            sources = images[images["domain"].isin(learner.fold.sources)]
            values = sources["activation"]
            return -1 if values[sources["y"] == cls].mean() < values.mean() else 1
    return 1


def features_of(study: StudyReader, learner: Learner, images: pd.DataFrame) -> NDArray[np.float32]:
    """What the head reads of some rows of a feature's `firing`, in any order."""
    parts = []
    for domain, rows in images.groupby("domain"):
        ids, _, features = _features(study, learner, str(domain))
        parts.append(features[np.searchsorted(ids, rows["id"].to_numpy())])
    return np.concatenate(parts)


def strongest(images: pd.DataFrame, sign: int, count: int) -> pd.DataFrame:
    """Those on which it fires most. An image that leaves it silent is left out."""
    values = images["activation"].to_numpy()
    order = np.argsort(-sign * values, kind="stable")
    return images.iloc[order[values[order] != 0][:count]]


def typical(images: pd.DataFrame) -> pd.DataFrame:
    """The one with the median activation, if there is any."""
    return images.sort_values("activation", kind="stable")[len(images) // 2 :][:1]


def _layer(study: StudyReader, learner: Learner, domain: str, unit: str) -> tuple[_Seen, int]:
    """The unit's layer, and its number there."""
    if (number := feature_number(learner, unit)) is not None:
        return _features(study, learner, domain), number
    layer, number = parse_unit(node_effects(learner, domain).layers, unit)
    sample = learner.sample(domain)
    return _Seen(sample.ids, sample.classes, sample.activations.units[layer]), number


@cached()
def _features(study: StudyReader, learner: Learner, domain: str) -> _Seen:
    stored, found = learner.features(domain), learner.predictions(domain)
    classes = truth(study, learner, domain).labels
    if (classes < 0).any():
        with suppress(Undefined):
            classes = outlook(study, learner, domain).likely
        classes = np.where(classes < 0, found.logits.argmax(axis=1), classes)
    ids, rows = (each[:_MOST_IMAGES] for each in np.unique(found.ids, return_index=True))
    return _Seen(ids, classes[rows], stored.of(ids))
