"""The classes that a model fails on, with the images that show it."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cas_core.analysis.classes.outlook import Outlook, outlook
from cas_core.errors import Undefined
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

FAILS_BELOW = 0.8  # recall
# Fewer images give no recall worth naming. An estimate leaves some even to a class that is absent.
FEWEST_OF_A_CLASS = 5
_MOST_DOMAINS = 6
_PICTURES_ACROSS = 8


class Weakness(NamedTuple):
    number: int
    name: str
    images: float
    recall: float
    confused_with: str
    confused_share: float

    @property
    def fails(self) -> bool:
        return self.recall < FAILS_BELOW


class Wrong(NamedTuple):
    domain: str
    image: int
    predicted: str


class InDomain(NamedTuple):
    """One class, or all of them, in one domain."""

    domain: str
    is_estimated: bool
    recall: float  # NaN where there is no figure
    images: list[int]

    @property
    def fails(self) -> bool:
        return self.recall < FAILS_BELOW


def weaknesses(found: Outlook) -> list[Weakness]:
    """The classes with a mistake, the lowest recall first."""
    rows = found.classes.dropna(subset=["recall", "confused_with"])
    rows = rows[rows["images"] >= FEWEST_OF_A_CLASS]
    rows = rows.sort_values(["recall", "images"], ascending=[True, False])
    columns = ["class", "images", "recall", "confused_with", "confused_share"]
    return [Weakness(*row) for row in rows[columns].itertuples()]


def wrong_images(found: Outlook, weakness: Weakness, most: int) -> list[Wrong]:
    """First those that get its commonest wrong name. An estimate's are the surest mistakes."""
    learner, number = found.learner, weakness.number
    rows = np.flatnonzero((_classes_shown(found) == number) & (found.predicted != number))
    rival = learner.classes.index(weakness.confused_with)
    within = -found.doubt[rows] if found.basis == "estimated" else found.ids[rows]
    rows = rows[np.lexsort((within, found.predicted[rows] != rival))][:most]
    return [
        Wrong(found.domain or _source_of(learner, image), image, learner.classes[answer])
        for image, answer in zip(found.ids[rows].tolist(), found.predicted[rows], strict=True)
    ]


def across_domains(study: StudyReader, found: Outlook, number: int | None) -> list[InDomain]:
    """A class, or with None all, in the model's sources and last in the outlook's own domain."""
    own = [found] if found.domain else []
    outlooks = []
    for source in found.learner.fold.sources[: _MOST_DOMAINS - len(own)]:
        with suppress(Undefined):
            outlooks.append(outlook(study, found.learner, source))
    outlooks += own
    return [_in_domain(each, number, _PICTURES_ACROSS // len(outlooks)) for each in outlooks]


def _in_domain(found: Outlook, number: int | None, pictures: int) -> InDomain:
    """Ids are hashes, so the first are a fair draw. An estimate shows its surest images."""
    is_estimated, ids, recall = found.basis == "estimated", found.ids, found.accuracy
    order = np.argsort(found.doubt if is_estimated and number is not None else ids)
    if number is not None:
        recall = float(found.classes["recall"].iloc[number])
        order = order[_classes_shown(found)[order] == number]
    drawn = list(dict.fromkeys(ids[order].tolist()))[:pictures]
    return InDomain(str(found.domain), is_estimated, recall, drawn)


def _classes_shown(found: Outlook) -> np.ndarray:
    """A measured figure is shown only with images whose class is known."""
    return found.likely if found.basis == "estimated" else found.labels


def _source_of(learner: Learner, image: int) -> str:
    return next(name for name in learner.fold.sources if image in learner.predictions(name).ids)
