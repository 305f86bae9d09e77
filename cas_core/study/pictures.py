"""A study's images, wherever this workspace knows them to be."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.data.reader import ImageReader
from cas_core.spec.learner import Preprocessing
from cas_core.store.derived import DerivedCache
from cas_core.store.records import CatalogRecord
from cas_core.store.study_folder import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader, catalog_in

_LARGEST_THUMBNAIL = 128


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
