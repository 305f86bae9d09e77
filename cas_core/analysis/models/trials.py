"""The briefing's advice, given in a fold that holds a domain out and checked on that domain."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cas_core.analysis.classes.risks import class_trouble, pair_trouble, worst
from cas_core.analysis.models.choice import choice_in
from cas_core.analysis.models.scores import measured
from cas_core.study.learner import Learner, Matrix
from cas_core.study.pools import FoldResults


class Hits(NamedTuple):
    """Of the risks that were named, those that turned out among the worst."""

    found: int
    named: int
    by_chance: float


@dataclass(frozen=True, eq=False)
class Trial:
    """Accuracies are on the held-out domain, apart from `validation`."""

    fold: FoldResults
    learner: Learner
    validation: float
    accuracy: float
    best: float
    blind: float  # the mean over the learners: what a pick at random would reach
    learners: int
    classes: Hits
    pairs: Hits

    @property
    def regret(self) -> float:
        return self.best - self.accuracy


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


def hits(foretold: Matrix, happened: Matrix) -> Hits:
    """Whatever is level with the worst counts among them. NaN in `happened` is left out."""
    known = ~np.isnan(happened)
    named = [index for index in worst(foretold) if known[index]]
    bad = happened >= happened[worst(happened)].min(initial=np.inf)
    return Hits(
        int(bad[named].sum()), len(named), len(named) * float(bad[known].mean()) if named else 0
    )
