"""Which images to label next: those that teach a repair most, or a random sample.

For a person who labels: the likeliest classes of an image, and the labels so far.

Keeps the labels that users give to a domain's images, one by one or in a file.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.data.sheets import read_columns
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import FEWEST_COUNTED, Ids, Truth, estimate, truth
from cas_core.estimates.mistakes import files_of
from cas_core.estimates.second_opinion import opinion
from cas_core.metrics import softmax
from cas_core.settings.names import choose
from cas_core.study.labels import GivenLabel, change_labels, read_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

PLENTY = 150  # labels of a random sample, to check a repair by


def worth_labelling(study: StudyReader, learner: Learner, domain: str, count: int) -> Ids:
    """Images that no user has labelled, the most useful first. It sees no other label."""
    found, known = estimate(study, learner, domain), truth(study, learner, domain)
    by_doubt = found.ids[np.argsort(-found.doubt, kind="stable")]
    order = pd.unique(np.concatenate([opinion(study, learner, domain).worth_labelling, by_doubt]))
    order = order[~np.isin(order, found.ids[known.given])]
    # Last, or the check would lose exactly its hardest images.
    kept = np.isin(order, found.ids[kept_for_checking(found.ids, known)])
    return np.concatenate([order[~kept], order[kept]])[:count]


def kept_for_checking(ids: Ids, known: Truth) -> NDArray[np.bool_]:
    """The images that a repair leaves unused: a third where all have labels, and otherwise the
    start of the random sample, so that later labels can check it."""
    if known.counted.all():
        return ids % 3 == 0  # ids are hashes, so all copies of an image fall on one side
    distinct = np.unique(ids)
    return np.isin(ids, distinct[: min(PLENTY, len(distinct) // 5)])


def random_sample(study: StudyReader, learner: Learner, domain: str, count: int) -> Ids:
    """The next images of one fixed draw. One that was labelled by choice is asked for again."""
    done = [image for image, label in read_labels(study.folder, domain).items() if label.random]
    return np.setdiff1d(learner.predictions(domain).ids, np.array(done, np.int64))[:count]


def likeliest(
    study: StudyReader, learner: Learner, domain: str, image: int, most: int
) -> list[str]:
    """By the model and the second opinion together. They come by name, to suggest none of them."""
    if len(learner.classes) <= most:
        return list(learner.classes)
    found = learner.predictions(domain)
    votes = softmax(found.logits[found.ids == image])[0]
    with suppress(Undefined):
        votes = votes + opinion(study, learner, domain).on(np.array([image]))[0]
    return [learner.classes[index] for index in np.sort(np.argsort(-votes)[:most])]


def given_labels(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    """`path`, `class` and `random` by image id, the latest first, of images that still exist."""
    given, files = read_labels(study.folder, domain), files_of(study, learner, domain)
    paths = files[files["id"].isin(list(given))].drop_duplicates("id").set_index("id")["path"]
    ids = [image for image in reversed(given) if image in paths.index]
    rows = [(paths[image], given[image].name, given[image].random) for image in ids]
    return pd.DataFrame(rows, ids, ["path", "class", "random"]).astype({"random": bool})


def sample_lacks(learner: Learner, domain: str, given: pd.DataFrame) -> int:
    """How many more random labels it takes, besides `given_labels`, to measure accuracy."""
    needed = min(FEWEST_COUNTED, len(np.unique(learner.predictions(domain).ids)))
    return max(needed - int(given["random"].sum()), 0)


def give_label(
    study: StudyReader, domain: str, image: int, name: str | None, random: bool = False
) -> None:
    """With no name, the label is taken back. `random` is for images from `random_sample`."""
    change_labels(
        study.folder, domain, {int(image): GivenLabel(name=name, random=random) if name else None}
    )


def keep_label_file(
    study: StudyReader, learner: Learner, domain: str, file: Path, random: bool
) -> int:
    """Gives the number of labels. A mistake in any row keeps none of them."""
    images = study.catalog(study.catalog_of(learner, domain)).images
    images = images[images["domain"] == domain]
    endings, names = _by_ending(images), dict[int, str]()
    rows = read_columns(file, "path", "class")
    for line, path, typed in rows[rows["class"] != ""][["path", "class"]].itertuples():
        try:
            image, name = (
                _image_named(path, endings, domain),
                choose("class", typed, learner.classes),
            )
            if names.setdefault(image, name) != name:
                raise CasError(f"{path!r}, or a copy of it, is also labelled {names[image]!r}.")
        except CasError as error:
            raise CasError(f"{file.name}, line {line}: {error}") from error
    if not names:
        raise CasError(f"{file.name} gives no image a class.")
    fair = random or len(names) == images["id"].nunique()
    change_labels(
        study.folder, domain, {i: GivenLabel(name=x, random=fair) for i, x in names.items()}
    )
    return len(names)


def _parts(path: str) -> tuple[str, ...]:
    return tuple(
        part for part in path.casefold().replace("\\", "/").split("/") if part not in ("", ".")
    )


def _by_ending(images: pd.DataFrame) -> dict[tuple[str, ...], set[int]]:
    endings: dict[tuple[str, ...], set[int]] = {}
    for image, parts in zip(images["id"].tolist(), images["path"].map(_parts), strict=True):
        for start in range(len(parts)):
            endings.setdefault(parts[start:], set()).add(image)
    return endings


def _image_named(path: str, endings: dict[tuple[str, ...], set[int]], domain: str) -> int:
    """By the longest end of the path that the study knows, since it may start from any folder."""
    parts = _parts(path)
    found = next((endings[parts[n:]] for n in range(len(parts)) if parts[n:] in endings), None)
    if found is None:
        raise CasError(f"{domain!r} has no image {path!r}.")
    if len(found) > 1:
        raise CasError(f"{len(found)} images of {domain!r} are called {path!r}. Add their folders.")
    return min(found)
