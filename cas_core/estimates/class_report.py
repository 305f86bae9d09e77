"""How a model does on a domain: its accuracy, and a verdict on each class.

Every page, command and gate takes these figures from `class_report`, so a model has one accuracy
on one domain. A class `fails` if its recall's whole interval lies below 80 %, and `holds` if it
lies above. It is `absent` if the domain has no image of it, and otherwise `unsure`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from cas_core.errors import Undefined
from cas_core.estimates.evidence import Basis, Evidence, calibrated_probabilities, evidence_on
from cas_core.estimates.judge import NO_CLASS, NO_LABEL, share_interval
from cas_core.estimates.references import files_of
from cas_core.metrics import Integers, Mask, Matrix, Share, confusion, counted_share
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader

FAILS_BELOW = 0.8  # in recall
FEWEST_OF_A_CLASS = 3  # images. An estimate leaves a little even to a class that is absent
# Where more unknown images than this lean to a class for each clear one, those may be unknown too.
_MOST_UNKNOWN_ODDS = 2


class ClassCounts(NamedTuple):
    """A confusion matrix, and how far it can be trusted."""

    confusion: Matrix  # [true, predicted], in images. An estimate's counts are fractions
    present: Mask  # the classes with enough images for a verdict
    absent: Mask  # the classes that are known to have none
    disagreement: float = 0  # of the judge, where it gave the counts


class ClassFigures(NamedTuple):
    """One class's row of a report."""

    number: int
    name: str
    images: float
    recall: float
    confused_with: str
    confused_share: float
    verdict: str


@dataclass(frozen=True, eq=False)
class ClassReport:
    """A model's figures on one domain. Where `reason` is set they are NaN.

    The arrays have an entry for each of the model's predictions there.
    """

    learner: Learner
    domain: str | None
    basis: Basis
    share: Share  # the accuracy, with its interval
    ids: Integers
    labels: Integers  # `NO_LABEL` where there is none, and `NO_CLASS` for none of the classes
    answers: Integers  # that are scored: see `Learner.fair_answers`
    evidence: Evidence | None = None  # None on the sources

    @property
    def accuracy(self) -> float:
        """The share of the images that it gets right."""
        return self.share.value

    @property
    def reason(self) -> str | None:
        """Why there is no figure, if there is none."""
        return self.evidence.reason if self.evidence else None

    @property
    def unknown_share(self) -> float:
        """The share of the images that are of none of its classes."""
        return self.evidence.unknown_share if self.evidence else 0

    @property
    def images(self) -> int:
        """How many images the accuracy rests on."""
        if self.evidence and self.basis == "estimated":
            return len(self.evidence.judged)
        return int(self.counted.sum())

    @cached_property
    def has_estimated_classes(self) -> bool:
        """Whether the classes' figures are the judge's.

        A sample has too few images of each class, so it leaves them to the judge, unless it shows
        that judge to be wrong.
        """
        evidence = self.evidence
        if evidence is None or self.counted.sum() >= len(evidence.distinct) / 2:
            return False
        if evidence.objection:
            return False
        estimate = evidence.estimated_accuracy(self.answers)
        return estimate.low <= self.accuracy <= estimate.high

    @property
    def confusion(self) -> Matrix:
        """The counts [true class, predicted class]. An estimate's are fractions."""
        return self._counts.confusion

    @cached_property
    def classes(self) -> pd.DataFrame:
        """A row for each class, by number. `confused_share` of its images go to `confused_with`."""
        table = class_table(self._counts, self.learner.classes)
        if not self.has_estimated_classes:
            return table
        by_labels = class_table(self._by_labels, self.learner.classes)
        shown_to_fail = (by_labels["verdict"] == "fails") & (table["verdict"] != "fails")
        table.loc[shown_to_fail] = by_labels[shown_to_fail]
        return table

    @cached_property
    def weakest(self) -> list[ClassFigures]:
        """The classes with a mistake, the lowest recall first.

        On a new domain they are only those that fail.
        """
        rows = self.classes.dropna(subset=["recall", "confused_with"])
        if self.evidence:
            rows = rows[rows["verdict"] == "fails"]
        rows = rows.sort_values(["recall", "images"], ascending=[True, False])
        columns = ["class", "images", "recall", "confused_with", "confused_share", "verdict"]
        return [ClassFigures(*row) for row in rows[columns].itertuples()]

    @cached_property
    def predicted(self) -> Integers:
        """The class that the model gives each image."""
        return self._logits.argmax(axis=1)

    @cached_property
    def doubt(self) -> Matrix:
        """The estimated chance that each answer is wrong. It sees no label of the domain."""
        if self.evidence and not self.evidence.objection:
            chances = self.evidence.chances
        else:
            chances = calibrated_probabilities(self.learner, self._logits)
        return 1 - chances[np.arange(len(chances)), self.predicted]

    @cached_property
    def unknown(self) -> Mask:
        """The images that are, or seem to be, of none of the model's classes."""
        unknown = self.labels == NO_CLASS
        if self.evidence and not self.evidence.objection:
            flagged = self.ids[self.evidence.judged[self.evidence.judgement.unknown]]
            unknown |= np.isin(self.ids, flagged) & (self.labels == NO_LABEL)
        return unknown

    @cached_property
    def weights(self) -> Matrix:
        """How far each image counts for each class, [n, c]: by its label, or else by the judge.

        No image counts for a class that may be absent, and an unknown image counts for none.
        """
        weights = np.zeros((len(self.ids), len(self.learner.classes)))
        if self.evidence and self.has_estimated_classes:
            weights = self.evidence.extended(self.evidence.judgement) * self._counts.present
            weights[self.unknown] = 0
        labelled = self.labels >= 0
        weights[labelled] = np.eye(weights.shape[1])[self.labels[labelled]]
        return weights

    @cached_property
    def likely(self) -> Integers:
        """Each image's label or else its likeliest class, or `NO_LABEL` where none stands out."""
        return np.where(self.weights.max(axis=1) >= 0.5, self.weights.argmax(axis=1), NO_LABEL)

    @cached_property
    def _logits(self) -> np.ndarray:
        domains = [self.domain] if self.domain else self.learner.fold.sources
        return np.concatenate([self.learner.predictions(name).logits for name in domains])

    @property
    def counted(self) -> Mask:
        """The labelled images that stand for the domain."""
        return self.evidence.sampled if self.evidence else self.labels >= 0

    @cached_property
    def _by_labels(self) -> ClassCounts:
        rows = self.counted
        counts = confusion(self.labels[rows], self.answers[rows], len(self.learner.classes))
        images = counts.sum(axis=1)
        is_whole = self.evidence is None or bool((self.labels != NO_LABEL).all())
        return ClassCounts(counts.astype(float), images > 0, (images == 0) & is_whole)

    @cached_property
    def _counts(self) -> ClassCounts:
        if not (self.evidence and self.has_estimated_classes):
            return self._by_labels
        judgement, rows = self.evidence.judgement, self.evidence.judged
        probabilities = judgement.probabilities
        answers = np.eye(probabilities.shape[1])[self.answers[rows]]
        counts = probabilities[~judgement.unknown].T @ answers[~judgement.unknown]
        clear, unknown = (
            np.bincount(probabilities[images].argmax(axis=1), minlength=len(counts))
            for images in (judgement.clear, judgement.unknown & probabilities.any(axis=1))
        )
        return ClassCounts(
            confusion=counts,
            present=(clear >= FEWEST_OF_A_CLASS) & (unknown <= _MOST_UNKNOWN_ODDS * clear),
            absent=(clear == 0) & (counts.sum(axis=1) < FEWEST_OF_A_CLASS),
            disagreement=judgement.disagreement,
        )


def class_table(counts: ClassCounts, classes: tuple[str, ...]) -> pd.DataFrame:
    """Return each class's recall with its interval, its commonest mistake, and its verdict."""
    matrix, names = counts.confusion, np.array(classes, object)
    images = np.where(counts.absent, 0, matrix.sum(axis=1))
    size = np.where(counts.present, images, np.nan)
    recall = (matrix.diagonal() / size).clip(0, 1)
    low, high = share_interval(recall, size, counts.disagreement)
    enough = images >= FEWEST_OF_A_CLASS
    verdict = np.select(
        [counts.absent, enough & (high < FAILS_BELOW), enough & (low >= FAILS_BELOW)],
        ["absent", "fails", "holds"],
        "unsure",
    )
    wrong = np.where(np.eye(len(names)), 0, matrix)
    mistaken = counts.present & (wrong.max(axis=1) >= 0.5)  # an estimate is never exactly zero
    rivals = np.where(mistaken, names[wrong.argmax(axis=1)], None)
    return pd.DataFrame(
        {
            "class": names,
            "images": images if counts.disagreement else images.round().astype(int),
            "recall": recall,
            "recall_low": low,
            "recall_high": high,
            "verdict": verdict,
            "confused_with": pd.Series(rivals, dtype=object),
            "confused_share": np.where(mistaken, wrong.max(axis=1) / size, np.nan),
        }
    )


@cached()
def class_report(study: StudyReader, learner: Learner, domain: str | None) -> ClassReport:
    """Return a model's report on a domain or, with none, on its sources' validation images."""
    if domain is not None and domain not in learner.fold.sources:
        return report_on(evidence_on(study, learner, domain), learner.fair_answers(domain))
    parts = [learner.predictions(name) for name in ([domain] if domain else learner.fold.sources)]
    labels = np.concatenate([part.labels for part in parts])
    answers = np.concatenate([part.logits.argmax(axis=1) for part in parts])
    if not (labels >= 0).any():
        raise Undefined("No labelled image is left to measure accuracy on.")
    if domain:
        share = counted_share(int(np.sum(answers == labels)), int(np.sum(labels >= 0)))
    else:  # it is no forecast, and so has no interval
        share = Share(learner.source_accuracy(), np.nan, np.nan)
    return ClassReport(
        learner=learner,
        domain=domain,
        basis="measured" if domain else "sources",
        share=share,
        ids=np.concatenate([part.ids for part in parts]),
        labels=labels,
        answers=answers,
    )


def report_on(evidence: Evidence, answers: Integers) -> ClassReport:
    """Return the report of any answers to a domain's images."""
    if not len(answers):
        raise Undefined(f"{evidence.domain!r} has no image of a class that the model knows.")
    return ClassReport(
        learner=evidence.learner,
        domain=evidence.domain,
        basis=evidence.basis,
        share=evidence.accuracy(answers),
        ids=evidence.ids,
        labels=evidence.labels,
        answers=answers,
        evidence=evidence,
    )


def class_weights(study: StudyReader, learner: Learner, domain: str) -> tuple[Integers, Matrix]:
    """Return a domain's image ids, and how far each image counts for each class."""
    report = class_report(study, learner, domain)
    if report.reason:
        raise Undefined(report.reason)
    return report.ids, report.weights


def image_table(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    """Return a row for each file, with the model's answer and what is known of it."""
    report, predictions = class_report(study, learner, domain), learner.predictions(domain)
    names = np.array(learner.classes, object)
    return pd.DataFrame(
        {
            "path": files_of(study, learner, domain)["path"].to_numpy(),
            "predicted": names[report.predicted],
            "confidence": scipy.special.softmax(predictions.logits, axis=1).max(axis=1),
            "doubt": report.doubt,
            "unknown": report.unknown,
            "label": np.where(report.labels >= 0, names[report.labels.clip(0)], None),
        }
    )
