"""A study's images, and uploads, as pixels for a network or for the screen.

A `Picture` names an image without reading it. `pixels_of` gives exactly what a model sees, and
`shown_pixels` the same framing at the screen's resolution. Both are cached by the image's content.
"""

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from cas_core.data.decoding import image_id
from cas_core.data.images import decode, unpack
from cas_core.data.preprocessing import preprocess
from cas_core.data.shifts import Pixels
from cas_core.data.splits import image_set, rows_of, validation_rows
from cas_core.errors import CasError, Undefined
from cas_core.settings.models import Preprocessing
from cas_core.study.cache import DerivedCache
from cas_core.study.folders import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader, catalog_in
from cas_core.study.records import CatalogRecord
from cas_core.study.thumbnails import Thumbnails

# No page draws a picture larger than SHOWN_SIDE pixels, or a thumbnail larger than this.
SHOWN_SIDE = 224
THUMBNAIL_SIDE = 128
_BLANK_GREY = 200  # stands in for a file that is missing or damaged
_PARTNERS_TRIED = 5  # in case the first are missing

ALL, MISTAKES = "All", "Mistakes"
FILTERS = ALL, MISTAKES, "Disagreements"


class Picture(NamedTuple):
    """One image of a study, or an upload. `open` reads it."""

    id: int
    domain: str  # the domain whose circuits explain it
    label: int | None
    name: str
    open: Callable[[], Image.Image]
    uploaded: bool = False
    thumbnail: bool = False  # from an archive: its pixels are close to the image's, not the same

    @property
    def cache_key(self) -> tuple[int, bool]:
        """Return what identifies the pixels. The id is a hash of the file's content."""
        return int(self.id), self.thumbnail


def pictures_in(study: StudyReader, learner: Learner, rows: pd.DataFrame) -> list[Picture]:
    """Return a picture for each row of one catalog. The column `y` gives its label, or −1."""
    if rows.empty:
        return []
    reader = study.image_reader(study.catalog_of(learner, rows["domain"].iloc[0]))
    return [
        Picture(
            id=row.id,
            domain=row.domain,
            label=row.y if row.y >= 0 else None,
            name=PurePath(row.path).name,
            open=partial(reader.open, row.path),
            thumbnail=isinstance(reader, Thumbnails),
        )
        for row in rows[["id", "domain", "y", "path"]].itertuples(index=False)
    ]


def uploaded(name: str, content: bytes, domain: str) -> Picture:
    """Return an upload as a picture. Raise `CasError` if it is no image, cut off or too large."""
    unpack(content, least_side=1)
    return Picture(image_id(content), domain, None, name, partial(decode, content), uploaded=True)


def pixels_of(pictures: Sequence[Picture], learner: Learner) -> Pixels:
    """Return exactly what the model sees of each picture, as [n, size, size, 3]."""
    preprocessing = learner.spec.recipe.preprocessing
    return np.stack([_model_input(learner.cache, each, preprocessing) for each in pictures])


def shown_pixels(
    pictures: Sequence[Picture], learner: Learner, side: int = SHOWN_SIDE
) -> list[Pixels]:
    """Return each picture in the model's framing, `side` pixels wide, from its original file.

    A file that cannot be read is a grey square. If none can be read, raise the reason.
    """
    preprocessing = learner.spec.recipe.preprocessing
    shown, errors = [], []
    for picture in pictures:
        try:
            shown.append(_screen_pixels(learner.cache, picture, preprocessing, side))
        except CasError as error:
            shown.append(np.full((side, side, 3), _BLANK_GREY, np.uint8))
            errors.append(error)
    if errors and len(errors) == len(pictures):
        raise errors[0]
    return shown


def readable(pictures: Iterable[Picture], learner: Learner, count: int) -> list[Picture]:
    """Return the first `count` pictures whose files can be read. If none can, raise the reason."""
    found, errors = [], []
    for picture in pictures:
        try:
            pixels_of([picture], learner)
        except CasError as error:
            errors.append(error)
            continue
        found.append(picture)
        if len(found) == count:
            break
    if errors and not found:
        raise errors[0]
    return found


def resized(pixels: Pixels, side: int) -> Image.Image:
    """Return a square picture at another size. A small one shows its pixels instead of a blur."""
    blurs = side > 2 * len(pixels)
    method = Image.Resampling.NEAREST if blurs else Image.Resampling.BICUBIC
    return Image.fromarray(pixels).resize((side, side), method)


def jpeg(image: Image.Image) -> bytes:
    """Return a picture as a JPEG for the screen."""
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return content.getvalue()


@cached(disk=True)
def _model_input(_: DerivedCache, picture: Picture, preprocessing: Preprocessing) -> Pixels:
    return preprocess(picture.open(), preprocessing)


@cached(disk=True)
def _screen_pixels(
    _: DerivedCache, picture: Picture, preprocessing: Preprocessing, side: int
) -> Pixels:
    image = picture.open()
    framed = preprocess(image, preprocessing.model_copy(update={"size": min(side, *image.size)}))
    return np.array(resized(framed, side))


def thumbnails(
    study: StudyReader,
    learner: Learner,
    domain: str,
    ids: Sequence[int],
    side: int = THUMBNAIL_SIDE,
) -> list[bytes]:
    """Return small JPEGs of a domain's images with these ids, as `shown_pixels` frames them."""
    images = study.catalog(study.catalog_of(learner, domain)).images
    rows = images[images["id"].isin(ids)].drop_duplicates("id").set_index("id", drop=False)
    pictures = pictures_in(study, learner, rows.loc[list(ids)].assign(y=-1))
    return [jpeg(Image.fromarray(x)) for x in shown_pixels(pictures, learner, side)]


def first_images(
    study: StudyReader, learner: Learner, domain: str, count: int
) -> dict[str, list[int]]:
    """Return `count` ids for each class of a domain. Ids are hashes, so they are a fair draw."""
    return _first_images(study.folder, study.catalog_of(learner, domain), domain, count)


@cached()
def _first_images(
    folder: StudyFolder, record: CatalogRecord, domain: str, count: int
) -> dict[str, list[int]]:
    images = catalog_in(folder, record).images
    first = images[images["domain"] == domain].groupby("label").head(count)
    return first.groupby("label")["id"].agg(list).to_dict()


def partners(study: StudyReader, learner: Learner, pictures: Sequence[Picture]) -> list[Picture]:
    """Return a source validation image to mix with each picture.

    The draw is fixed by the picture. It comes from another domain, and then from another class,
    where there is one.
    """
    rows = validation_rows(study.catalog(study.catalog_of(learner)), learner.fold)
    if rows.empty:
        raise Undefined("The sources have no validation image to mix with.")
    drawn = []
    for picture in pictures:
        unlikeness = 2 * (rows["domain"] != picture.domain) + (rows["y"] != picture.label)
        choices = rows[unlikeness == unlikeness.max()]
        places = [(picture.id + step) % len(choices) for step in range(_PARTNERS_TRIED)]
        drawn += readable(pictures_in(study, learner, choices.iloc[places]), learner, 1)
    return drawn


class Gallery:
    """The images of one class in one domain that no model trained on, with each model's answers.

    In a domain without labels, they are the images that the first model takes for the class.
    """

    def __init__(
        self, study: StudyReader, learners: Sequence[Learner], domain: str, cls: int
    ) -> None:
        self.domain = domain
        self._study, self._learners, self._cls = study, learners, cls
        first = learners[0]
        catalog = study.catalog(study.catalog_of(first, domain))
        rows = rows_of(catalog, first.fold, image_set(first.fold, domain)).drop_duplicates("id")
        self.labelled = bool((rows["y"] >= 0).any())
        classes = rows["y"] if self.labelled else _answers(first, domain, rows["id"])
        self._rows = rows[classes == cls]
        self._answers = {}
        for learner in learners:
            with suppress(Undefined):
                self._answers[learner.id] = _answers(learner, domain, self._rows["id"])

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def recall(self) -> dict[str, float]:
        """Return the class's recall by model id, where there are labels and predictions.

        A model that was repaired on this domain has none, because it was fitted to these images.
        """
        if not (self.labelled and len(self)):
            return {}
        repairs = {x.id: x.record.repaired for x in self._learners}
        fitted = {key for key, repair in repairs.items() if repair and repair.domain == self.domain}
        return {
            key: float(np.mean(answers == self._cls))
            for key, answers in self._answers.items()
            if key not in fitted
        }

    def pictures(self, only: str = ALL) -> list[Picture]:
        """Return the pictures that pass one of the `FILTERS`.

        They are in the order of their ids, which are hashes, so the first few are a fair draw.
        """
        return pictures_in(self._study, self._learners[0], self._rows_passing(only))

    def _rows_passing(self, only: str) -> pd.DataFrame:
        if only == ALL:
            return self._rows
        if only == MISTAKES and not self.labelled:
            raise Undefined(f"{self.domain!r} has no labels, so its mistakes are not known.")
        if not self._answers:
            raise Undefined(f"No predictions on {self.domain!r} have been measured yet.")
        answers = np.stack(list(self._answers.values()))
        expected = self._cls if only == MISTAKES else answers[0]
        return self._rows[(answers != expected).any(axis=0)]


def _answers(learner: Learner, domain: str, ids: pd.Series) -> NDArray[np.int64]:
    """Return the class that the model gives each of these images."""
    predictions = learner.predictions(domain)
    distinct, first = np.unique(predictions.ids, return_index=True)
    return predictions.logits[first[np.searchsorted(distinct, ids)]].argmax(axis=1)
