"""The summary's claims, made in each fold that holds a domain out and checked on that domain.

The back-test of the summary's advice, fold by fold.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from cas_core.display.text import Markup, table
from cas_core.errors import Undefined
from cas_core.estimates.class_report import estimate
from cas_core.estimates.rates import class_trouble, pair_trouble, worst
from cas_core.metrics import Matrix
from cas_core.ranking.choice import choice_in
from cas_core.study.domains import measured
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults, learner_labels
from cas_core.study.reader import StudyReader

_NOTABLE_FALL = 0.01


_COLUMNS = {
    "[[held-out|Held out]]": "",
    "Model advised": "",
    "On known domains": ".1%",
    "On the held-out one": ".1%",
    "The best there": ".1%",
    "A blind pick": ".1%",
    "Classes predicted": "s",
    "Pairs predicted": "s",
}


class Hits(NamedTuple):
    """Of the risks that were named, those that turned out among the worst."""

    found: int
    named: int
    by_chance: float

    @classmethod
    def total(cls, each_fold: Iterable["Hits"]) -> "Hits":
        return cls(*map(sum, zip((0, 0, 0.0), *each_fold, strict=True)))

    @property
    def is_no_better_than_chance(self) -> bool:
        """Where every class was among the worst, nothing could have done better."""
        return self.found <= self.by_chance + 1e-9 < self.named

    @property
    def is_within_chance(self) -> bool:
        """Chance alone varies by about the root of its count."""
        return self.named > 0 and self.found <= self.by_chance + self.by_chance**0.5


@dataclass(frozen=True, eq=False)
class Trial:
    """Accuracies are on the held-out domain, apart from `validation`."""

    fold: FoldResults
    learner: Learner
    validation: float
    accuracy: float
    best: float
    blind: float  # the mean over the models: what a pick at random would reach
    learners: int
    classes: Hits
    pairs: Hits

    @property
    def regret(self) -> float:
        return self.best - self.accuracy


@dataclass(frozen=True, eq=False)
class TrackRecord:
    """How the advice from the sources alone fared, over one trial or more."""

    trials: Sequence[Trial]

    @property
    def extremes(self) -> list[Trial]:
        """The worst and, if it is another, the best."""
        ordered = sorted(self.trials, key=lambda trial: trial.accuracy)
        return list(dict.fromkeys([ordered[0], ordered[-1]]))

    @property
    def fell(self) -> bool:
        return fmean(trial.validation - trial.accuracy for trial in self.trials) > _NOTABLE_FALL

    @property
    def contested(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.learners > 1]

    @property
    def regret(self) -> float:
        return fmean(trial.regret for trial in self.contested)

    @property
    def blind_regret(self) -> float:
        return fmean(trial.best - trial.blind for trial in self.contested)

    @property
    def is_no_better_than_blind(self) -> bool:
        return bool(self.contested) and self.regret > 0 and self.regret >= self.blind_regret

    @property
    def classes(self) -> Hits:
        return Hits.total(trial.classes for trial in self.trials)

    @property
    def pairs(self) -> Hits:
        return Hits.total(trial.pairs for trial in self.trials)


class EstimateRecord(NamedTuple):
    """How the estimate fared on held-out domains, with their labels hidden."""

    domains: int
    error: float  # of the accuracy: the mean absolute one
    classes: Hits


def track_record(folds: Iterable[FoldResults]) -> TrackRecord | None:
    trials = []
    for fold in folds:
        with suppress(Undefined):
            trials.append(trial_of(fold))
    return TrackRecord(trials) if trials else None


def estimate_record(study: StudyReader, folds: Iterable[FoldResults]) -> EstimateRecord | None:
    errors, named = [], []
    for fold in folds:
        with suppress(Undefined):
            learner = choice_in(fold).learner
            guess = estimate(study, learner, learner.held_out)
            if not guess.reason:
                errors.append(abs(guess.accuracy - learner.target_accuracy()))
                trouble = 1 - guess.classes["recall"].to_numpy()
                named.append(hits(trouble, class_trouble(learner, learner.held_out)))
    return EstimateRecord(len(errors), fmean(errors), Hits.total(named)) if errors else None


def trial_of(fold: FoldResults) -> Trial:
    choice = choice_in(fold)
    learner, target = choice.learner, choice.learner.held_out
    # A control with nothing to learn would flatter the advice: nobody would pick it.
    rivals = [x for x in choice.ranked if x is learner or not x.spec.shuffle_labels]
    accuracies = measured(rivals, Learner.target_accuracy)["value"].dropna()
    return Trial(
        fold=fold,
        learner=learner,
        validation=learner.source_accuracy(),
        accuracy=learner.target_accuracy(),
        best=accuracies.max(),
        blind=accuracies.mean(),
        learners=len(accuracies),
        classes=hits(class_trouble(learner, *fold.sources), class_trouble(learner, target)),
        pairs=hits(pair_trouble(learner, *fold.sources), pair_trouble(learner, target)),
    )


def hits(predicted: Matrix, happened: Matrix) -> Hits:
    """Whatever is level with the worst counts among them. NaN in `happened` is left out."""
    known = ~np.isnan(happened)
    named = [index for index in worst(predicted) if known[index]]
    bad = happened >= happened[worst(happened)].min(initial=np.inf)
    return Hits(
        int(bad[named].sum()), len(named), len(named) * float(bad[known].mean()) if named else 0
    )


def trial_table(record: TrackRecord) -> Markup:
    return table(_COLUMNS, _rows(record))


def trial_frame(record: TrackRecord) -> pd.DataFrame:
    return pd.DataFrame(_rows(record), columns=["Held out", *list(_COLUMNS)[1:]])


def _rows(record: TrackRecord) -> list[tuple[object, ...]]:
    return [
        (
            trial.fold.target,
            learner_labels(trial.fold.learners)[trial.learner.id],
            trial.validation,
            trial.accuracy,
            trial.best,
            trial.blind,
            _share(trial.classes),
            _share(trial.pairs),
        )
        for trial in record.trials
    ]


def _share(hits: Hits) -> str | None:
    return f"{hits.found} of {hits.named}" if hits.named else None
