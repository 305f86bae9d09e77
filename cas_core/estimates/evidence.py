"""What is known of the true classes of a new domain's images, and the figures that follow.

There are three kinds of evidence, and the best one decides:

1. Every image has a label. Answers are counted.
2. A drawn sample is labelled. It corrects the estimate (`sampling.py`).
3. The references judge the images (`judge.py`), helped by any labels that users gave.

A figure is for any answers to the images, so a repair is scored just as a stored model is.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import scipy

from cas_core.errors import Undefined
from cas_core.estimates.judge import NO_CLASS, NO_LABEL, REACH_BELOW, Judgement
from cas_core.estimates.labels import FEWEST_RANDOM, USUAL_SAMPLE, given_labels
from cas_core.estimates.references import judged_ids, judgement_of
from cas_core.estimates.sampling import Strata, corrected_mean
from cas_core.metrics import (
    NO_SHARE,
    Z_90,
    Integers,
    Mask,
    Matrix,
    Share,
    calibrating_scale,
    counted_share,
)
from cas_core.study.labels import LabelSample
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader

Basis = Literal["measured", "estimated", "sources"]


@dataclass(frozen=True, eq=False)
class Evidence:
    """The evidence on one domain. Its arrays have an entry for each of a model's predictions."""

    study: StudyReader
    learner: Learner
    domain: str
    labels: Integers  # the images' own, or else the users'
    given: Integers  # the users' alone. Only these may teach the references or a repair
    counted: Mask  # the labelled images that are a fair draw of the domain, or all of it
    samples: list[Strata] = field(default_factory=list)  # as positions among the `distinct`
    covered: float = 1  # the share of the images that the samples were drawn from

    @property
    def basis(self) -> Basis:
        """Whether its figures are measured or estimated."""
        return "measured" if self.counted.any() or self.samples else "estimated"

    @cached_property
    def ids(self) -> Integers:
        """The images' ids."""
        return self.learner.predictions(self.domain).ids

    @cached_property
    def distinct(self) -> Integers:
        """The position of one copy of each image, by rising id."""
        return np.unique(self.ids, return_index=True)[1]

    @cached_property
    def judged(self) -> Integers:
        """The first of `distinct`, which are the images of a judgement."""
        return self.distinct[: len(judged_ids(self.study, self.learner, self.domain))]

    @cached_property
    def sampled(self) -> Mask:
        """The images whose labels stand for the domain."""
        sampled = self.counted.copy()
        for sample in self.samples:
            sampled[self.distinct[sample.drawn]] = True
        return sampled

    @cached_property
    def judgement(self) -> Judgement:
        """The judgement with the users' labels. It raises `Undefined` if there is none."""
        given = self.given[self.judged]
        helped = given if (given != NO_LABEL).any() else None
        return judgement_of(self.study, self.learner, self.domain, helped)

    @cached_property
    def objection(self) -> str | None:
        """Why no figure can rest on the references, if there is a reason."""
        try:
            return self.judgement.objection
        except Undefined as missing:
            return str(missing)

    @property
    def reason(self) -> str | None:
        """Why there is no accuracy, if there is none."""
        if self.basis == "measured" or not self.objection:
            return None
        return (
            f"Cannot tell without labels. {self.objection} "
            f"Label {USUAL_SAMPLE} images to measure it."
        )

    @cached_property
    def chances(self) -> Matrix:
        """Each image's class probabilities [n, c], from no label of the domain.

        They are the references' where those have judged, and else the model's own, calibrated.
        """
        with suppress(Undefined):
            return self.extended(judgement_of(self.study, self.learner, self.domain))
        return calibrated_probabilities(self.learner, self.learner.predictions(self.domain).logits)

    @property
    def doubt(self) -> Matrix:
        """By `chances`, how likely each of the model's answers is to be wrong."""
        return 1 - self._chance_of(self.learner.fair_answers(self.domain))

    def extended(self, judgement: Judgement) -> Matrix:
        """Return a judgement's probabilities for every image, [n, c].

        Of a large domain the references see only some. The rest are judged by a ridge regression
        from the model's own features to those probabilities.
        """
        ids, probabilities = self.ids[self.distinct], judgement.probabilities
        if len(probabilities) < len(ids):
            from sklearn.linear_model import Ridge

            features = self.learner.features(self.domain)
            seen = features.first(len(probabilities))
            ridge = Ridge(seen.var(axis=0).sum()).fit(seen, probabilities)
            guesses = np.concatenate([ridge.predict(chunk) for chunk in features.chunks()])
            guesses = guesses[len(probabilities) :]
            of_a_class = guesses.sum(axis=1, keepdims=True).clip(0, 1)
            guesses = guesses.clip(1e-6) ** 2
            guesses *= of_a_class / guesses.sum(axis=1, keepdims=True)
            probabilities = np.concatenate([probabilities, guesses])
        return probabilities[ids.searchsorted(self.ids)]

    def without_labels(self) -> "Evidence":
        """Return the evidence that there would be if no image had a label."""
        nothing = np.full(len(self.ids), NO_LABEL)
        counted = np.zeros(len(nothing), bool)
        return replace(self, labels=nothing, given=nothing, counted=counted, samples=[])

    def accuracy(self, answers: Integers) -> Share:
        """Return the accuracy of these answers. An image of no class counts as a mistake."""
        if self.samples:
            value, reach = self._corrected(self._chance_of(answers), answers == self.labels)
            value = float(np.clip(value, 0, 1))
            low = max(value - reach, 0) * self.covered
            return Share(value, low, 1 - max(1 - value - reach, 0) * self.covered)
        if self.counted.any():
            right = (answers == self.labels)[self.counted]
            return counted_share(int(right.sum()), len(right))
        return NO_SHARE if self.objection else self.estimated_accuracy(answers)

    def estimated_accuracy(self, answers: Integers) -> Share:
        """Return the accuracy of these answers by the judgement alone."""
        return self.judgement.accuracy(answers[self.judged])

    def gain(self, before: Integers, after: Integers) -> Share:
        """Return how much more accurate the answers `after` are than those `before`."""
        gained = (after == self.labels).astype(float) - (before == self.labels)
        if self.samples:
            value, reach = self._corrected(self._chance_of(after) - self._chance_of(before), gained)
        elif self.counted.any():
            gained = gained[self.counted]
            value, reach = (
                gained.mean(),
                Z_90 * np.sqrt((gained.var() + 1 / len(gained)) / len(gained)),
            )
        elif self.objection:
            return NO_SHARE
        else:
            value = float(np.mean(self._judged_right(after) - self._judged_right(before)))
            changed = np.mean((before != after)[self.judged])
            # Where the judge is wrong about a changed answer, a gain may really be a loss.
            misjudged = REACH_BELOW * self.judgement.disagreement * changed
            reach = Z_90 * np.sqrt(changed / len(self.judged)) + misjudged
        return Share(float(value), float(value - reach), float(value + reach))

    @cached_property
    def unknown_share(self) -> float:
        """The share of the images that are of none of the model's classes, or NaN."""
        is_unknown = self.labels == NO_CLASS
        if self.samples:
            expected = 1 - self.chances.sum(axis=1)
            return float(np.clip(self._corrected(expected, is_unknown)[0], 0, 1))
        if self.counted.any():
            return float(is_unknown[self.counted].mean())
        return np.nan if self.objection else self.judgement.unknown_share

    def _chance_of(self, answers: Integers) -> Matrix:
        return self.chances[np.arange(len(answers)), answers]

    def _judged_right(self, answers: Integers) -> Matrix:
        return self.judgement.probabilities[np.arange(len(self.judged)), answers[self.judged]]

    def _corrected(self, estimates: Matrix, truths: Matrix | Mask) -> tuple[float, float]:
        rows = self.distinct
        return corrected_mean(estimates[rows], truths[rows].astype(float), self.samples)


@cached()
def evidence_on(study: StudyReader, learner: Learner, domain: str) -> Evidence:
    """Return what is known of a domain that is none of a model's sources."""
    predictions, users = learner.predictions(domain), given_labels(study, learner, domain)
    ids, numbers = predictions.ids, {name: y for y, name in enumerate(learner.classes)}
    given = np.full(len(ids), NO_LABEL)
    for row in np.flatnonzero(np.isin(ids, list(users.names))):
        given[row] = numbers.get(users.names[ids[row]] or "", NO_CLASS)
    labels = np.where(predictions.labels >= 0, predictions.labels, given)

    fair = ~np.isin(ids, learner.fitted_to)
    distinct, first = np.unique(ids, return_index=True)
    one_copy = fair & np.isin(np.arange(len(ids)), first)
    known = Evidence(study, learner, domain, labels, given, counted=np.zeros(len(ids), bool))
    if (predictions.labels[fair] >= 0).all():
        return replace(known, counted=fair)
    if (labels[fair] != NO_LABEL).all():
        return replace(known, counted=one_copy)

    usable = ids[fair & (labels != NO_LABEL)]
    stratified = [sample for sample in users.samples if sample.weights]
    strata = [_strata(sample, distinct, usable) for sample in stratified]
    if strata := [each for each in strata if len(each.drawn)]:
        covered = min(np.isin(distinct, sample.population).mean() for sample in stratified)
        return replace(known, samples=strata, covered=float(covered))
    drawn = one_copy & np.isin(ids, [image for x in users.samples for image in x.images])
    return replace(known, counted=drawn) if drawn.sum() >= FEWEST_RANDOM else known


def calibrated_probabilities(learner: Learner, logits: np.ndarray) -> Matrix:
    """Return the probabilities of a model's logits, at the temperature that fits its sources."""
    sources = map(learner.predictions, learner.fold.sources)
    scale = calibrating_scale([(each.logits, each.labels) for each in sources])
    return scipy.special.softmax(scale * logits.astype(float), axis=1)


def _strata(sample: LabelSample, ids: Integers, usable: Integers) -> Strata:
    """Return a sample as positions among `ids`, without the images that have left the domain."""
    kept = np.isin(sample.images, usable)
    return Strata(
        drawn=ids.searchsorted(np.array(sample.images)[kept]),
        sizes=np.array(sample.weights)[kept],
        known=ids.searchsorted(np.intersect1d(np.array(sample.known, np.int64), usable)),
        frame=round(sum(sample.weights or ())) + len(sample.known),
    )
