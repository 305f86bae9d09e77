"""A unit in a few words: the classes and domains that stand out among its strongest images.

Units as pictures and words. Stored activations choose the images, and the worker the crops.
"""

import io
from collections.abc import Sequence
from contextlib import suppress
from math import comb
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from cas_core.circuits.units import (
    feature_layers,
    feature_number,
    features_of,
    firing,
    kind_of,
    name_unit,
    pole,
    strongest,
)
from cas_core.data.preprocessing import preprocess
from cas_core.errors import CasError
from cas_core.metrics import Floats, softmax
from cas_core.settings.models import Build
from cas_core.settings.tasks import ImageNetHead, LocateUnits
from cas_core.study.effects import Unit, unit_id
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.pictures import Picture, pictures_in, pixels_of
from cas_core.study.reader import StudyReader
from cas_core.workers import address_of, ask_about, ask_once

UNCLEAR = "no clear meaning"
_TOP_SHARE, _FEWEST_TOP = 0.05, 10
# How far the named classes' share of the strongest images must go from their usual share to all.
_LIFT = 0.5
_BESIDE_THE_FIRST = 1 / 3  # of its excess, for another class to be named too
_BY_CHANCE = 0.01
_MOST_CLASSES, _MOST_FED = 3, 2
_FED_SHARE = 0.05  # of ImageNet's classes
_LEAST_SEEN = 0.1  # a class's mean probability on the unit's images


_SIDE = 0.5  # of the image's
_PIXELS = 96
_IMAGENET_IMAGES = 16
_MOST_A_DOMAIN, _MOST_A_ROW = 3, 12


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


class Crop(NamedTuple):
    jpeg: bytes
    domain: str
    cls: int
    activation: float
    whole: bool  # it is the whole image, since no network is at hand to say where the unit fires


class Portrait(NamedTuple):
    jpeg: bytes | None
    caption: str
    automatic: bool  # the caption is no user's


def crops(
    study: StudyReader, learner: Learner, wanted: Sequence[tuple[str, int, pd.DataFrame]]
) -> list[list[Crop]]:
    """For each unit, its sign and some rows of its `firing`, the crops of those images."""
    rows = [(unit, sign, x) for unit, sign, images in wanted for x in images.to_dict("records")]
    if not rows:
        return [[] for _ in wanted]
    pictures = _pictures(study, learner, [(x["domain"], x["id"]) for *_, x in rows])
    units = [u if (n := feature_number(learner, u)) is None else n for u, *_ in rows]
    signs = np.array([sign for _, sign, _ in rows])
    request = LocateUnits(
        address_of(study, learner),
        pixels_of(pictures, learner),
        kind_of(*(unit for unit, *_ in rows)),
        units,
        signs,
        _SIDE,
    )
    corners: list[tuple[float, float] | None] = [None] * len(rows)
    with suppress(CasError):
        found = ask_about(learner, request)["corners"]
        corners = [(top, left) for top, left in found.tolist()]
    cut = (
        Crop(_cut(learner, picture, corner), x["domain"], x["y"], x["activation"], corner is None)
        for (*_, x), picture, corner in zip(rows, pictures, corners, strict=True)
    )
    return [[next(cut) for _ in range(len(images))] for *_, images in wanted]


def portraits(
    study: StudyReader, learner: Learner, units: Sequence[str], cls: int | None, images: bool = True
) -> dict[str, Portrait]:
    """Each unit's caption, and the crop on which it fires most. What cannot be had is left out.

    `cls` decides only which end of a signed unit is meant.
    """
    words, wanted = {}, []
    for unit in units:
        words[unit] = own_name(study, learner, unit) or "", False
        with suppress(CasError):
            found, sign = firing(study, learner, unit), pole(study, learner, unit, cls)
            words[unit] = described(study, learner, unit, sign)
            wanted.append((unit, sign, strongest(found, sign, int(images))))
    best: dict[str, bytes] = {}
    with suppress(CasError):
        each = zip(wanted, crops(study, learner, wanted), strict=True)
        best = {unit: found[0].jpeg for (unit, *_), found in each if found}
    return {unit: Portrait(best.get(unit), *words[unit]) for unit in units}


def crops_by_domain(
    study: StudyReader, learner: Learner, unit: str, sign: int, cls: int
) -> dict[str, tuple[list[Crop], list[Crop]]]:
    """For each domain, the best crops among the images of the class, and among all."""
    domains = firing(study, learner, unit).groupby("domain", sort=False)
    count = max(1, min(_MOST_A_DOMAIN, _MOST_A_ROW // len(domains)))
    wanted = [
        (unit, sign, strongest(among, sign, count))
        for _, images in domains
        for among in (images[images["y"] == cls], images)
    ]
    found = iter(crops(study, learner, wanted))
    return {str(domain): (next(found), next(found)) for domain, _ in domains}


def described(study: StudyReader, learner: Learner, unit: str, sign: int) -> tuple[str, bool]:
    """The user's name for it or else a caption, and whether that is automatic."""
    if name := own_name(study, learner, unit):
        return name, False
    return _caption(study, learner, unit, sign), True


@cached()
def _caption(study: StudyReader, learner: Learner, unit: str, sign: int) -> str:
    images, feeds = firing(study, learner, unit), []
    best, number = strongest(images, sign, _IMAGENET_IMAGES), feature_number(learner, unit)
    if number is not None and len(best) and (head := _imagenet(learner)):
        feeds = fed_classes(head, number, sign, features_of(study, learner, best))
    return caption(images, learner.classes, sign, feeds)


def _imagenet(learner: Learner) -> ImageNet | None:
    """Only features of a published backbone that stayed frozen still fit its ImageNet head."""
    spec = learner.spec
    published = spec.backbone != "convnet" and not spec.weights and spec.build == Build()
    projected = spec.objective == "cirl" and spec.cirl.features
    if projected or not (published and spec.ratio and learner.folder.has_weights()):
        return None
    try:
        found = ask_once(learner.cache, ImageNetHead(spec.backbone))
    except CasError:
        return None
    if found["weight"].shape[1] != learner.features(learner.fold.sources[0]).weight.shape[1]:
        return None
    return ImageNet(found["weight"], found["bias"], found["names"].tobytes().decode().split("\n"))


def _pictures(
    study: StudyReader, learner: Learner, wanted: Sequence[tuple[str, int]]
) -> list[Picture]:
    """For pairs of a domain and an image's id."""
    found: dict[tuple[str, int], Picture] = {}
    for domain in dict(wanted):
        images = study.catalog(study.catalog_of(learner, domain)).images
        rows = images[images["id"].isin([image for home, image in wanted if home == domain])]
        rows = rows.drop_duplicates("id").assign(y=-1)
        keys = [(domain, image) for image in rows["id"]]
        found |= dict(zip(keys, pictures_in(study, learner, rows), strict=True))
    return [found[each] for each in wanted]


@cached()
def _cut(learner: Learner, picture: Picture, corner: tuple[float, float] | None) -> bytes:
    """From the file, which is often sharper than what the model sees."""
    size = _PIXELS if corner is None else round(_PIXELS / _SIDE)
    pixels = preprocess(picture.open(), learner.spec.recipe.preprocessing.replace(size=size))
    top, left = (round(share * size) for share in corner or (0, 0))
    content = io.BytesIO()
    crop = Image.fromarray(pixels[top : top + _PIXELS, left : left + _PIXELS])
    crop.save(content, "JPEG", quality=88)
    return content.getvalue()
