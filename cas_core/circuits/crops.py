"""Crops of the places where a unit fires, cut from the original images.

Which images to show is read from a unit's `firing`: a table with a row an image, and the columns
`domain`, `id`, class `y` and `activation`. A concept's peaks are stored with it. For any other
unit a worker finds them, and without one the whole image stands in.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from cas_core.circuits.units import kind_of
from cas_core.data.shifts import Pixels
from cas_core.errors import CasError
from cas_core.settings.tasks import LocateUnits
from cas_core.study.concepts import CROP_SIDE, PLACES, Concepts, Place
from cas_core.study.learner import Learner
from cas_core.study.pictures import SHOWN_SIDE, Picture, jpeg, pictures_in, pixels_of, shown_pixels
from cas_core.study.reader import StudyReader
from cas_core.workers import address_of, ask_about

_CROP_PIXELS = round(CROP_SIDE * SHOWN_SIDE)


class Crop(NamedTuple):
    """A part of one image, with what is known of the image."""

    jpeg: bytes
    domain: str
    label: str  # empty where the class is not known
    activation: float


def strongest(firing: pd.DataFrame, sign: int, count: int) -> pd.DataFrame:
    """Return the images on which a unit fires most, leaving out those that leave it silent."""
    active = firing[firing["activation"] != 0]
    return active.sort_values("activation", ascending=sign < 0, kind="stable").head(count)


def typical(firing: pd.DataFrame) -> pd.DataFrame:
    """Return the image with the median activation, if there is any."""
    return firing.sort_values("activation", kind="stable")[len(firing) // 2 :].head(1)


def unit_crops(
    study: StudyReader, learner: Learner, unit: str | int, sign: int, images: pd.DataFrame
) -> list[Crop]:
    """Return the crops of a circuit's unit, or of the head's channel with this number."""
    if images.empty:
        return []
    pictures = _pictures(study, learner, list(zip(images["domain"], images["id"], strict=True)))
    shown = shown_pixels(pictures, learner)
    with suppress(CasError):
        request = LocateUnits(
            address_of(study, learner),
            pixels_of(pictures, learner),
            kind_of(str(unit)),
            [unit] * len(pictures),
            np.full(len(pictures), sign),
            CROP_SIDE,
        )
        places = (Place(*corner) for corner in ask_about(learner, request)["corners"])
        shown = list(map(_cut, shown, places))
    return _labelled(shown, images, learner)


def concept_crops(
    study: StudyReader, learner: Learner, concepts: Concepts, unit: str, images: pd.DataFrame
) -> list[Crop]:
    """Return a concept's crops of some rows of its firing."""
    concept = concepts.ids.index(unit)
    pairs = zip(images["domain"], images["id"], strict=True)
    rows = [int(concepts.rows_of(domain, np.array([image]))[0]) for domain, image in pairs]
    places = [(row, concepts.measured["peaks"][row, concept]) for row in rows]
    return _labelled(concept_pixels(study, learner, concepts, places), images, learner)


def concept_pixels(
    study: StudyReader, learner: Learner, concepts: Concepts, places: Sequence[Sequence[int]]
) -> list[Pixels]:
    """Return the pixels of crops, each given by a row of the measurements and a place."""
    ids, domains = concepts.measured["ids"], concepts.measured["domain"]
    images = [(concepts.domains[domains[row]], int(ids[row])) for row, _ in places]
    shown = shown_pixels(_pictures(study, learner, images), learner)
    return [_cut(pixels, PLACES[x]) for pixels, (_, x) in zip(shown, places, strict=True)]


def _pictures(
    study: StudyReader, learner: Learner, wanted: Sequence[tuple[str, int]]
) -> list[Picture]:
    """Return the picture for each pair of a domain and an image's id."""
    found: dict[tuple[str, int], Picture] = {}
    for domain in dict(wanted):
        images = study.catalog(study.catalog_of(learner, domain)).images
        ids = [image for home, image in wanted if home == domain]
        rows = images[images["id"].isin(ids)].drop_duplicates("id").assign(y=-1)
        found |= {(domain, each.id): each for each in pictures_in(study, learner, rows)}
    return [found[each] for each in wanted]


def _cut(pixels: Pixels, place: Place) -> Pixels:
    """Return a crop. Every crop has the same size in pixels, so that they stack."""
    top, left, side = (round(share * SHOWN_SIDE) for share in place)
    crop = Image.fromarray(pixels[top : top + side, left : left + side])
    return np.asarray(crop.resize((_CROP_PIXELS, _CROP_PIXELS), Image.Resampling.BICUBIC))


def _labelled(shown: Sequence[Pixels], images: pd.DataFrame, learner: Learner) -> list[Crop]:
    rows = zip(shown, images["domain"], images["y"], images["activation"], strict=True)
    return [
        Crop(jpeg(Image.fromarray(pixels)), domain, learner.classes[y] if y >= 0 else "", value)
        for pixels, domain, y, value in rows
    ]
