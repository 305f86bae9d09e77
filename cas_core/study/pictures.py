"""A study's images, wherever this workspace knows them to be.

The images that maps are drawn for: a study's own, their partners for mixing, and uploads.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from cas_core.data.decoding import image_id
from cas_core.data.images import ImageReader, decode, preprocess, unpack
from cas_core.data.shifts import Pixels
from cas_core.data.splits import image_set, rows_of, validation_rows
from cas_core.errors import Undefined
from cas_core.settings.models import Preprocessing
from cas_core.study.archive import Thumbnails
from cas_core.study.folders import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.memo import DerivedCache, cached
from cas_core.study.reader import StudyReader, catalog_in
from cas_core.study.records import CatalogRecord

_LARGEST_THUMBNAIL = 128


# From predictions [learners, images] and the true class to the images that are kept.
Filter = Callable[[NDArray[np.int64], int], NDArray[np.bool_]]


class _Source(NamedTuple):
    reader: ImageReader
    images: pd.DataFrame

    @property
    def cache_key(self) -> str:
        """The place is enough, because an image's id is a hash of its content."""
        return str(self.reader.root)


def thumbnails(
    study: StudyReader, learner: Learner, domain: str, ids: Sequence[int]
) -> list[bytes]:
    """JPEGs of images as the model sees them."""
    record = study.catalog_of(learner, domain)
    reader = study.image_reader(record)
    seen = learner.spec.recipe.preprocessing
    small = Preprocessing(size=min(seen.size, _LARGEST_THUMBNAIL), crop=seen.crop)
    source = _Source(reader, study.catalog(record).images)
    return [_thumbnail(learner.cache, source, image, small).tobytes() for image in ids]


@cached(disk=True)
def _thumbnail(
    _: DerivedCache, source: _Source, image: int, seen: Preprocessing
) -> NDArray[np.uint8]:
    path = source.images["path"][source.images["id"] == image].iloc[0]
    return np.frombuffer(source.reader.thumbnail(path, seen), np.uint8)


def first_images(
    study: StudyReader, learner: Learner, domain: str, count: int
) -> dict[str, list[int]]:
    """Some ids for each class. Ids are hashes, so the first are a fair draw."""
    return _first_images(study.folder, study.catalog_of(learner, domain), domain, count)


@cached()
def _first_images(
    folder: StudyFolder, record: CatalogRecord, domain: str, count: int
) -> dict[str, list[int]]:
    images = catalog_in(folder, record).images
    first = images[images["domain"] == domain].groupby("label").head(count)
    return first.groupby("label")["id"].agg(list).to_dict()


def measured_images(learner: Learner, domain: str, cls: int) -> list[int]:
    """The ids of the images that a class's circuit was measured on."""
    sample = learner.sample(domain)
    return sample.ids[sample.classes == cls].tolist()


FILTERS: dict[str, Filter] = {
    "All": lambda named, cls: np.ones(named.shape[1], bool),
    "Mistakes": lambda named, cls: (named != cls).any(axis=0),
    "Disagreements": lambda named, cls: (named != named[:1]).any(axis=0),
}


class Picture(NamedTuple):
    id: int
    domain: str  # whose circuits explain it
    label: int | None
    name: str
    open: Callable[[], Image.Image]
    uploaded: bool = False
    thumbnail: bool = False  # its pixels are close to the image's, but not the same

    @property
    def cache_key(self) -> tuple[int, bool]:
        return int(self.id), self.thumbnail


class Gallery:
    """The images of one class in one domain that no model trained on, and what each is named.

    In a domain without labels, they are those that the first model gives the class's name.
    """

    def __init__(
        self, study: StudyReader, learners: Sequence[Learner], domain: str, cls: int
    ) -> None:
        self._study, self._learner, self._cls = study, learners[0], cls
        self.domain = domain
        fold = self._learner.fold
        catalog = study.catalog(study.catalog_of(self._learner, domain))
        rows = rows_of(catalog, fold, image_set(fold, domain)).drop_duplicates("id")
        self.labelled = bool((rows["y"] >= 0).any())
        if self.labelled:
            self._rows = rows[rows["y"] == cls]
        else:
            self._rows = rows[_named(self._learner, domain, rows["id"]) == cls]
        self._fitted = {x.id for x in learners if (r := x.record.repaired) and r.domain == domain}
        self._named = {}
        for learner in learners:
            with suppress(Undefined):
                self._named[learner.id] = _named(learner, domain, self._rows["id"])

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def recall(self) -> dict[str, float]:
        """By id, for the models whose predictions are measured. Empty without labels.

        A repair has none: it was fitted to some of these images.
        """
        if not (self.labelled and len(self)):
            return {}
        fair = {key: named for key, named in self._named.items() if key not in self._fitted}
        return {key: float(np.mean(named == self._cls)) for key, named in fair.items()}

    def pictures(self, only: str = "All") -> list[Picture]:
        """In the order of their ids, which are hashes: any start of the list is a fair draw."""
        if only == "Mistakes" and not self.labelled:
            raise Undefined(f"{self.domain!r} has no labels, so its mistakes are not known.")
        if only != "All" and not self._named:
            raise Undefined(f"No predictions on {self.domain!r} have been measured yet.")
        named = np.array(list(self._named.values())).reshape(len(self._named), len(self))
        return pictures_in(self._study, self._learner, self._rows[FILTERS[only](named, self._cls)])


def uploaded(name: str, content: bytes, domain: str) -> Picture:
    """Raises a `CasError` for what is no image, is cut off or is too large."""
    unpack(content, least_side=1)
    return Picture(image_id(content), domain, None, name, partial(decode, content), uploaded=True)


def partners(study: StudyReader, learner: Learner, pictures: Sequence[Picture]) -> list[Picture]:
    """For each, a fixed draw of the sources' validation images: in another style, if any is."""
    rows = validation_rows(study.catalog(study.catalog_of(learner)), learner.fold)
    if rows.empty:
        raise Undefined("The sources have no validation image to mix with.")
    drawn = []
    for picture in pictures:
        unlike = 2 * (rows["domain"] != picture.domain) + (rows["y"] != picture.label)
        choices = rows[unlike == unlike.max()]
        drawn += pictures_in(study, learner, choices.iloc[[picture.id % len(choices)]])
    return drawn


def pixels_of(pictures: Sequence[Picture], learner: Learner) -> Pixels:
    """What the model sees, [n, size, size, 3]."""
    return _pixels(learner.cache, pictures, learner.spec.recipe.preprocessing)


@cached(disk=True)
def _pixels(_: DerivedCache, pictures: Sequence[Picture], seen: Preprocessing) -> Pixels:
    return np.stack([preprocess(each.open(), seen) for each in pictures])


def _named(learner: Learner, domain: str, ids: pd.Series) -> NDArray[np.int64]:
    found = learner.predictions(domain)
    distinct, first = np.unique(found.ids, return_index=True)
    return found.logits[first[np.searchsorted(distinct, ids)]].argmax(axis=1)


def pictures_in(study: StudyReader, learner: Learner, rows: pd.DataFrame) -> list[Picture]:
    """For rows of one catalog, with their `y`."""
    if rows.empty:
        return []
    reader = study.image_reader(study.catalog_of(learner, rows["domain"].iloc[0]))
    picture = partial(Picture, thumbnail=isinstance(reader, Thumbnails))
    return [
        picture(key, domain, y if y >= 0 else None, PurePath(path).name, partial(reader.open, path))
        for key, domain, y, path in rows[["id", "domain", "y", "path"]].itertuples(index=False)
    ]
