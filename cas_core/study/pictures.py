"""A study's images, wherever this workspace knows them to be."""

from collections.abc import Sequence
from functools import partial

from cas_core.spec.base import key_of
from cas_core.spec.learner import Preprocessing
from cas_core.study import memo
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

_LARGEST_THUMBNAIL = 128


def thumbnails(
    study: StudyReader, learner: Learner, domain: str, ids: Sequence[int]
) -> list[bytes]:
    """JPEGs of images as the learner sees them."""
    record = study.catalog_of(learner, domain)
    reader = study.image_reader(record)
    seen = learner.spec.recipe.preprocessing
    small = Preprocessing(size=min(seen.size, _LARGEST_THUMBNAIL), crop=seen.crop)

    def thumbnail(image: int) -> bytes:
        key = key_of("thumbnail", image, small)
        if (content := study.workspace.derived.get(key)) is None:
            images = study.catalog(record).images
            content = reader.thumbnail(images["path"][images["id"] == image].iloc[0], small)
            study.workspace.derived.set(key, content)
        return content

    return [memo.remember((reader.root, i, small), partial(thumbnail, int(i))) for i in ids]


def first_images(
    study: StudyReader, learner: Learner, domain: str, count: int
) -> dict[str, list[int]]:
    """Some ids for each class. Ids are hashes, so the first are a fair draw."""
    record = study.catalog_of(learner, domain)

    def draw() -> dict[str, list[int]]:
        images = study.catalog(record).images
        first = images[images["domain"] == domain].groupby("label").head(count)
        return first.groupby("label")["id"].agg(list).to_dict()

    return memo.remember(("first images", record.key, domain, count), draw)


def measured_images(learner: Learner, domain: str, cls: int) -> list[int]:
    """The ids of the images that a class's circuit was measured on."""
    sample = learner.sample(domain)
    return sample.ids[sample.classes == cls].tolist()
