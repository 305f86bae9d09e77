"""What is known of the true classes of a domain's images, and which labels may be counted.

How a model does on a domain, by the best evidence at hand: labels, images, or sources alone.

A model's answer to each image of a domain, and the features behind it.

The classes that a model fails on, with the images that show it.

What a user should know of an assessed folder before trusting a figure for it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.data.catalog import UNLABELLED
from cas_core.errors import Undefined
from cas_core.estimates.second_opinion import (
    Opinion,
    doubt_by_confidence,
    estimate_interval,
    opinion,
)
from cas_core.metrics import Matrix, accuracy_interval, confusion
from cas_core.study.effects import FEWEST_IMAGES
from cas_core.study.labels import read_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

FEWEST_COUNTED = 20  # labels of a random sample. Fewer say less than the estimate does


Basis = Literal["measured", "estimated", "sources"]
Ids = NDArray[np.int64]

_ROWS_AT_ONCE = 8192


FAILS_BELOW = 0.8  # recall
# Fewer images give no recall worth naming. An estimate leaves some even to a class that is absent.
FEWEST_OF_A_CLASS = 5
_MOST_DOMAINS = 6
_PICTURES_ACROSS = 8


_FEW_IMAGES = 100
_DIFFERENT_MIX = 0.25  # the share of images that would have to change class


class Truth(NamedTuple):
    """One entry for each row of a model's predictions."""

    labels: NDArray[np.int64]  # -1 where there is none
    given: NDArray[np.bool_]  # the label came from a user, not with the images
    random: NDArray[np.bool_]  # and the image was drawn at random
    # The labelled images that stand for the whole domain, and that the model never saw. Labels of
    # images that someone picked would bias a measurement.
    counted: NDArray[np.bool_]


def truth(study: StudyReader, learner: Learner, domain: str) -> Truth:
    found = learner.predictions(domain)
    unseen = ~np.isin(found.ids, learner.adapted_to)
    labels, (given, random) = found.labels.copy(), np.zeros((2, len(unseen)), bool)
    index = {name: y for y, name in enumerate(learner.classes)}
    ours = {i: x for i, x in read_labels(study.folder, domain).items() if x.name in index}
    for row in np.flatnonzero(np.isin(found.ids, np.fromiter(ours, np.int64))):
        label = ours[found.ids[row]]
        labels[row] = index[label.name] if labels[row] < 0 else labels[row]
        given[row], random[row] = True, label.random
    if (found.labels[unseen] >= 0).all():
        return Truth(labels, given, random, unseen)
    counted = random & unseen
    enough = counted.sum() >= FEWEST_COUNTED or random.all()
    return Truth(labels, given, random, counted & enough)


@dataclass(frozen=True, eq=False)
class ClassReport:
    """Where `reason` is set there is no confident figure: accuracy and confusion are NaN."""

    learner: Learner
    domain: str | None
    basis: Basis
    confusion: Matrix  # [true, predicted], in images. An estimate's counts are fractions
    low: float  # with `high`, a 90 % interval of the accuracy
    high: float
    # One entry an image.
    ids: Ids
    predicted: Ids
    labels: Ids  # -1 where there is none
    likely: Ids  # the label or, without one, the second opinion's class; -1 with neither
    doubt: Matrix  # the estimated chance that the answer is wrong. It sees no label
    counted: NDArray[np.bool_]  # whether it is among the images behind the figures
    witnesses: int = 0  # the models behind the second opinion. With none, doubt is by confidence
    reason: str | None = None

    @property
    def images(self) -> int:
        return int(self.counted.sum())

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.confusion.sum())

    @cached_property
    def classes(self) -> pd.DataFrame:
        """One row a class, by number. `confused_share` of its images go to `confused_with`."""
        counts, names = self.confusion, np.array(self.learner.classes, object)
        images, wrong = counts.sum(axis=1), np.where(np.eye(len(names)), 0, counts)
        # Less than half an image is none: an estimate is never exactly zero.
        present, mistaken = images >= 0.5, wrong.max(axis=1) >= 0.5
        size = np.where(present, images, np.nan)
        return pd.DataFrame(
            {
                "class": names,
                "images": images.astype(int) if self.basis != "estimated" else images,
                "recall": counts.diagonal() / size,
                "confused_with": pd.Series(
                    np.where(mistaken, names[wrong.argmax(1)], None), None, object
                ),
                "confused_share": np.where(mistaken, wrong.max(axis=1) / size, np.nan),
            }
        )


def class_report(
    study: StudyReader,
    learner: Learner,
    domain: str | None,
    among: Callable[[Ids], NDArray[np.bool_]] | None = None,
) -> ClassReport:
    """With no domain, on the sources' validation images. `among` picks the ids to count."""
    if domain is None or domain in learner.fold.sources:
        return _on_sources(learner, domain)
    found, known = learner.predictions(domain), truth(study, learner, domain)
    counted = known.counted & among(found.ids) if among else known.counted
    if not counted.any():
        return estimate(study, learner, domain, known.labels)
    predicted, likely, witnesses = found.logits.argmax(axis=1), known.labels, 0
    doubt = _doubt_by_confidence(learner, found.logits)
    with suppress(Undefined):
        if not (guessed := estimate(study, learner, domain, known.labels)).reason:
            likely, doubt, witnesses = guessed.likely, guessed.doubt, guessed.witnesses
    each = found.ids, predicted, known.labels, likely, doubt, counted
    return _measured(learner, domain, "measured", *each, witnesses=witnesses)


def estimate(
    study: StudyReader, learner: Learner, domain: str, labels: Ids | None = None
) -> ClassReport:
    """From the images alone, even where there are labels. `labels` is only passed on."""
    found, second = learner.predictions(domain), opinion(study, learner, domain)
    predicted = found.logits.argmax(axis=1)
    labels = np.full(len(predicted), -1) if labels is None else labels
    counted = np.ones(len(predicted), bool)
    if second.objection:
        unknown, doubt = (
            np.full((len(learner.classes),) * 2, np.nan),
            _doubt_by_confidence(learner, found.logits),
        )
        each = found.ids, predicted, labels, labels, doubt, counted
        return ClassReport(
            learner, domain, "estimated", unknown, np.nan, np.nan, *each, 0, second.objection
        )
    counts, likely, doubt = expected(second, found.ids, predicted)
    low, high = _interval(second, doubt)
    each = found.ids, predicted, labels, np.where(labels < 0, likely, labels), doubt, counted
    return ClassReport(
        learner, domain, "estimated", counts, low, high, *each, len(second.witnesses)
    )


def with_answers(study: StudyReader, found: ClassReport, predicted: Ids) -> ClassReport:
    """The class report of other answers to the same images, by the same evidence."""
    if found.reason or found.domain is None:
        raise Undefined(found.reason or "It needs a domain.")
    doubt = found.doubt
    if found.witnesses:
        second = opinion(study, found.learner, found.domain)
        counts, _, doubt = expected(second, found.ids, predicted)
        low, high = _interval(second, doubt)
    if found.basis == "measured":
        counts, low, high = _tally(found.labels, predicted, found.counted, len(found.confusion))
    return replace(found, confusion=counts, low=low, high=high, predicted=predicted, doubt=doubt)


def expected(second: Opinion, ids: Ids, predicted: Ids) -> tuple[Matrix, Ids, Matrix]:
    """By the second opinion: the confusion of these answers, each image's class, and its doubt."""
    classes = second.probabilities.shape[1]
    counts, likely, doubt = np.zeros((classes, classes)), np.zeros_like(ids), np.zeros(len(ids))
    for start in range(0, len(ids), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        shares = second.on(ids[rows])
        shares /= shares.sum(axis=1, keepdims=True)
        counts += shares.T @ np.eye(classes, dtype=np.float32)[predicted[rows]]
        likely[rows] = shares.argmax(axis=1)
        doubt[rows] = 1 - shares[np.arange(len(shares)), predicted[rows]]
    return counts, likely, doubt


def _on_sources(learner: Learner, domain: str | None) -> ClassReport:
    found = [learner.predictions(each) for each in ([domain] if domain else learner.fold.sources)]
    ids, labels, logits = (
        np.concatenate([getattr(each, name) for each in found])
        for name in ("ids", "labels", "logits")
    )
    each = (
        ids,
        logits.argmax(axis=1),
        labels,
        labels,
        _doubt_by_confidence(learner, logits),
        labels >= 0,
    )
    return _measured(learner, domain, "measured" if domain else "sources", *each)


def _measured(
    learner: Learner,
    domain: str | None,
    basis: Basis,
    ids: Ids,
    predicted: Ids,
    labels: Ids,
    likely: Ids,
    doubt: Matrix,
    counted: NDArray[np.bool_],
    witnesses: int = 0,
) -> ClassReport:
    counts, low, high = _tally(labels, predicted, counted, len(learner.classes))
    each = ids, predicted, labels, likely, doubt, counted
    return ClassReport(learner, domain, basis, counts, low, high, *each, witnesses)


def _tally(
    labels: Ids, predicted: Ids, counted: NDArray[np.bool_], classes: int
) -> tuple[Matrix, float, float]:
    if not counted.any():
        raise Undefined("No labelled image is left to measure accuracy on.")
    counts = confusion(labels[counted], predicted[counted], classes).astype(float)
    return counts, *accuracy_interval(np.trace(counts), counts.sum())


def _interval(second: Opinion, doubt: Matrix) -> tuple[float, float]:
    return estimate_interval(1 - doubt.mean(), len(doubt), second.trust)


def _doubt_by_confidence(learner: Learner, logits: NDArray[np.float32]) -> Matrix:
    sources = map(learner.predictions, learner.fold.sources)
    return doubt_by_confidence([(each.logits, each.labels) for each in sources], logits)


def image_table(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    """One row a file. `doubt`, the chance that the answer is wrong, sees no label."""
    found = learner.predictions(domain)
    lead = np.exp(found.logits - found.logits.max(axis=1, keepdims=True))
    answers = pd.DataFrame(
        {
            "predicted": np.array(learner.classes, object)[found.logits.argmax(axis=1)],
            "confidence": 1 / lead.sum(axis=1),
            "doubt": np.nan,
        },
        found.ids,
    )
    with suppress(Undefined):  # a study may lack the features of a domain with no labels
        answers["doubt"] = class_report(study, learner, domain).doubt
    rows = _files(study, learner, domain).join(answers[~answers.index.duplicated()], on="id")
    rows["label"] = rows["label"].mask(rows["label"] == UNLABELLED)
    return rows[["path", "predicted", "confidence", "doubt", "label"]].reset_index(drop=True)


def image_features(study: StudyReader, learner: Learner, domain: str) -> NDArray[np.float32]:
    """A row for each of `image_table`'s."""
    return learner.features(domain).of(_files(study, learner, domain)["id"].to_numpy())


def _files(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    images = study.catalog(study.catalog_of(learner, domain)).images
    return images[(images["domain"] == domain) & images["id"].isin(learner.predictions(domain).ids)]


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


def weaknesses(found: ClassReport) -> list[Weakness]:
    """The classes with a mistake, the lowest recall first."""
    rows = found.classes.dropna(subset=["recall", "confused_with"])
    rows = rows[rows["images"] >= FEWEST_OF_A_CLASS]
    rows = rows.sort_values(["recall", "images"], ascending=[True, False])
    columns = ["class", "images", "recall", "confused_with", "confused_share"]
    return [Weakness(*row) for row in rows[columns].itertuples()]


def wrong_images(found: ClassReport, weakness: Weakness, most: int) -> list[Wrong]:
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


def across_domains(study: StudyReader, found: ClassReport, number: int | None) -> list[InDomain]:
    """A class, or with None all, in the model's sources and last in the report's own domain."""
    own = [found] if found.domain else []
    class_reports = []
    for source in found.learner.fold.sources[: _MOST_DOMAINS - len(own)]:
        with suppress(Undefined):
            class_reports.append(class_report(study, found.learner, source))
    class_reports += own
    return [
        _in_domain(each, number, _PICTURES_ACROSS // len(class_reports)) for each in class_reports
    ]


def _in_domain(found: ClassReport, number: int | None, pictures: int) -> InDomain:
    """Ids are hashes, so the first are a fair draw. An estimate shows its surest images."""
    is_estimated, ids, recall = found.basis == "estimated", found.ids, found.accuracy
    order = np.argsort(found.doubt if is_estimated and number is not None else ids)
    if number is not None:
        recall = float(found.classes["recall"].iloc[number])
        order = order[_classes_shown(found)[order] == number]
    drawn = list(dict.fromkeys(ids[order].tolist()))[:pictures]
    return InDomain(str(found.domain), is_estimated, recall, drawn)


def _classes_shown(found: ClassReport) -> np.ndarray:
    """A measured figure is shown only with images whose class is known."""
    return found.likely if found.basis == "estimated" else found.labels


def _source_of(learner: Learner, image: int) -> str:
    return next(name for name in learner.fold.sources if image in learner.predictions(name).ids)


def sample_warnings(learner: Learner, domain: str) -> list[str]:
    """Where a new domain's images are few, or their classes are mixed unlike the sources'."""
    found, classes = learner.predictions(domain), len(learner.classes)
    labelled = bool((found.labels >= 0).all())
    mix = np.bincount(found.labels if labelled else found.logits.argmax(axis=1), None, classes)
    sources = np.concatenate([learner.predictions(s).labels for s in learner.fold.sources])
    gap = mix / mix.sum() - np.bincount(sources, None, classes) / len(sources)
    warnings = []
    if mix.sum() < max(_FEW_IMAGES, FEWEST_IMAGES * classes):
        warnings.append(
            f"There are only {mix.sum()} images for {classes} classes, so these figures are rough."
        )
    if np.abs(gap).sum() / 2 > _DIFFERENT_MIX:
        most = gap.argmax()
        warnings.append(
            f"The {'' if labelled else 'predicted '}class mix differs from the sources': "
            f"{learner.classes[most]!r} makes up {mix[most] / mix.sum():.0%}, against "
            f"{mix[most] / mix.sum() - gap[most]:.0%}. The scores that see these images "
            "assume a like mix."
        )
    return warnings
