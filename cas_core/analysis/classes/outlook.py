"""How a model does on a domain, by the best evidence at hand: labels, images, or sources alone."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.classes.opinion import Opinion, opinion
from cas_core.analysis.classes.truth import truth
from cas_core.errors import Undefined
from cas_core.metrics.accuracy import accuracy_interval, confusion
from cas_core.metrics.estimates import doubt_by_confidence, estimate_interval
from cas_core.study.learner import Learner, Matrix
from cas_core.study.reader import StudyReader

Basis = Literal["measured", "estimated", "sources"]
Ids = NDArray[np.int64]

_ROWS_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class Outlook:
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


def outlook(
    study: StudyReader,
    learner: Learner,
    domain: str | None,
    among: Callable[[Ids], NDArray[np.bool_]] | None = None,
) -> Outlook:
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
) -> Outlook:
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
        return Outlook(
            learner, domain, "estimated", unknown, np.nan, np.nan, *each, 0, second.objection
        )
    counts, likely, doubt = expected(second, found.ids, predicted)
    low, high = _interval(second, doubt)
    each = found.ids, predicted, labels, np.where(labels < 0, likely, labels), doubt, counted
    return Outlook(learner, domain, "estimated", counts, low, high, *each, len(second.witnesses))


def with_answers(study: StudyReader, found: Outlook, predicted: Ids) -> Outlook:
    """The outlook of other answers to the same images, by the same evidence."""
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


def _on_sources(learner: Learner, domain: str | None) -> Outlook:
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
) -> Outlook:
    counts, low, high = _tally(labels, predicted, counted, len(learner.classes))
    each = ids, predicted, labels, likely, doubt, counted
    return Outlook(learner, domain, basis, counts, low, high, *each, witnesses)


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
