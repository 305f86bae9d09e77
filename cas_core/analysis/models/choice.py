"""The model to take, from the sources alone: the first by `recommended` in the deciding fold."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cas_core.analysis.models.recommended import recommended
from cas_core.analysis.models.scores import measured
from cas_core.errors import Undefined
from cas_core.metrics.sturdiness import lead_p_value
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader
from cas_core.study.statistics import sturdiness_of

_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Choice:
    scores: pd.Series  # `recommended` by id, the best first
    ranked: list[Learner]  # in that order

    @property
    def learner(self) -> Learner:
        return self.ranked[0]

    @cached_property
    def tied(self) -> list[Learner]:
        """The others whose right answers a paired test cannot show to be fewer."""
        best = sturdiness_of(self.learner).hits
        return [x for x in self.ranked[1:] if lead_p_value(best, sturdiness_of(x).hits) > _LEVEL]

    @property
    def is_level(self) -> bool:
        """Whether another has the very same score."""
        return bool((self.scores == self.scores.max()).sum() > 1)

    @property
    def images(self) -> int:
        return len(sturdiness_of(self.learner).hits)


def model_to_take(study: StudyReader, target: str | None = None) -> Learner:
    """Of the study or, with `target`, of the fold that holds that domain out."""
    return choice_in(deciding_fold(study, target)).learner


def choice_in(fold: FoldResults) -> Choice:
    """The score needs no circuit, so it compares all of a fold's pools."""
    return choice_among(fold.learners)


def choice_among(learners: Sequence[Learner]) -> Choice:
    """Of equals the earlier wins: CAS's order would move with the sliders."""
    table = measured(learners, recommended)
    scores = table["value"].dropna().sort_values(ascending=False, kind="stable")
    if scores.empty:
        raise Undefined(f"No model can be recommended. {table['reason'].mode().iloc[0]}")
    by_id = {learner.id: learner for learner in learners}
    return Choice(scores, [by_id[key] for key in scores.index])


def complete_fold(study: StudyReader) -> FoldResults | None:
    """The fold that learns from every domain of the latest data, once it has a choice."""
    latest = study.folds[0].catalog.fingerprints
    current = (fold for fold in study.folds if fold.catalog.fingerprints == latest)
    return _first_with_choice([fold for fold in current if set(fold.sources) == set(latest)])


def deciding_fold(study: StudyReader, target: str | None = None) -> FoldResults:
    """The fold that is named, else the complete one, else the first that has a choice."""
    if not study.folds:
        raise Undefined(f"The study {study.name!r} has no models yet.")
    if target is not None:
        return study.fold(target)
    return complete_fold(study) or _first_with_choice(study.folds) or study.folds[0]


def _first_with_choice(folds: list[FoldResults]) -> FoldResults | None:
    for fold in folds:
        with suppress(Undefined):
            choice_in(fold)
            return fold
    return None
