"""Units as pictures and words. Stored activations choose the images, and the worker the crops."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from cas_core.analysis.attention.gallery import Picture, pictures_in, pixels_of
from cas_core.analysis.circuits.captions import ImageNet, caption, fed_classes, own_name
from cas_core.analysis.circuits.firing import feature_number, features_of, firing, pole, strongest
from cas_core.data.reader import preprocess
from cas_core.errors import CasError
from cas_core.jobs.maps import _answer, _ask
from cas_core.spec.learner import Build
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader

_SIDE = 0.5  # of the image's
_PIXELS = 96
_IMAGENET_IMAGES = 16
_MOST_A_DOMAIN, _MOST_A_ROW = 3, 12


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
    question = pixels_of(pictures, learner), learner.units, units, signs, _SIDE
    corners: list[tuple[float, float] | None] = [None] * len(rows)
    with suppress(CasError):
        found = _answer(study, learner, "crops:locate", *question)["corners"]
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
        found = _ask(learner.cache, None, "crops:imagenet", spec.backbone)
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
