"""Keeps the labels that users give to a domain's images, one by one or in a file."""

from pathlib import Path

import pandas as pd

from cas_core.data.sheets import read_columns
from cas_core.errors import CasError
from cas_core.spec.names import choose
from cas_core.store.given_labels import GivenLabel, change_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader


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
