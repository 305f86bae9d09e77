"""The model to take, from the sources alone: the first by `recommended` in the deciding fold.

The model to take for one domain, among those that never saw it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.circuits.explanation import Explanation, explanation
from cas_core.errors import Undefined
from cas_core.estimates.class_report import ClassReport, Ids, class_report, estimate, truth
from cas_core.ranking.robustness import lead_p_value, recommended, robustness_of
from cas_core.settings.names import choose
from cas_core.study.domains import measured, new_domains
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults, Pool
from cas_core.study.reader import StudyReader

_LEVEL = 0.05


By = Literal["labels", "estimate", "sources"]

# To choose by labels takes this many, and as many again to score the choice.
_FEWEST_CHOOSING = 50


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
        best = robustness_of(self.learner).hits
        return [x for x in self.ranked[1:] if lead_p_value(best, robustness_of(x).hits) > _LEVEL]

    @property
    def is_level(self) -> bool:
        """Whether another has the very same score."""
        return bool((self.scores == self.scores.max()).sum() > 1)

    @property
    def images(self) -> int:
        return len(robustness_of(self.learner).hits)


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


@dataclass(frozen=True, eq=False)
class DomainChoice:
    by: By
    scores: pd.Series  # what decided, by id, the best first; an accuracy unless by the sources
    learner: Learner
    # For a choice by labels, on the other half of the images: the winner's own score is too high.
    class_report: ClassReport


def candidates(study: StudyReader, domain: str) -> list[Learner]:
    """The models that never saw a domain and have answered on it; of the latest data's folds."""
    able = [x for x in study.learners if not x.has_seen(domain) and x.has("predictions", domain)]
    able = [x for x in able if not x.record.repaired]
    if not able:
        raise Undefined(f"No model that never saw {domain!r} has been measured on it.")
    latest = study.catalog_of(able[0], domain).fingerprints[domain], able[0].classes
    return [
        x for x in able if (study.catalog_of(x, domain).fingerprints[domain], x.classes) == latest
    ]


def choice_for(study: StudyReader, domain: str) -> DomainChoice:
    """By labels where there are enough, else by the estimate, else from the sources alone."""
    learners = candidates(study, domain)
    with suppress(Undefined):  # of equals, the one that the sources favour
        ranked = choice_among(learners).ranked
        learners = sorted([*ranked, *(x for x in learners if x not in ranked)], key=_breadth)
    by, scores = _deciding_scores(study, learners, domain)
    scores = scores.dropna().sort_values(ascending=False, kind="stable")
    best = next(x for x in learners if x.id == scores.index[0])
    others = (lambda ids: ~_choosing(ids)) if by == "labels" else None
    return DomainChoice(by, scores, best, class_report(study, best, domain, others))


@lru_cache(maxsize=8)  # a reader is one state of a study, its labels included
def accuracies_on(study: StudyReader, pool: Pool, domain: str) -> tuple[pd.Series, bool]:
    """By id, NaN where there is no confident figure; and whether they are estimates."""
    bases = set()

    def accuracy(learner: Learner) -> float:
        found = class_report(study, learner, domain)
        bases.add(found.basis)
        return found.accuracy

    return measured(pool.learners, accuracy)["value"], "estimated" in bases


def _deciding_scores(
    study: StudyReader, learners: list[Learner], domain: str
) -> tuple[By, pd.Series]:
    def by_labels(learner: Learner) -> float:
        found, known = learner.predictions(domain), truth(study, learner, domain)
        rows = known.counted & _choosing(found.ids)
        if rows.sum() < _FEWEST_CHOOSING:
            raise Undefined("There are too few labels to choose by.")
        return float(np.mean(found.logits[rows].argmax(axis=1) == known.labels[rows]))

    ways = {"labels": by_labels, "estimate": lambda x: estimate(study, x, domain).accuracy}
    for by in ("labels", "estimate") if len(learners) > 1 else ():
        if (scores := measured(learners, ways[by])["value"]).notna().any():
            return by, scores
    return "sources", pd.Series(range(len(learners), 0, -1), [x.id for x in learners], float)


def _choosing(ids: Ids) -> NDArray[np.bool_]:
    """Ids are hashes, so this is a fair half, with all copies of an image on one side."""
    return ids % 2 == 0


def _breadth(learner: Learner) -> int:
    """Scores from the sources compare only models that have as many of them."""
    return -len(learner.fold.sources)


def explained(study: StudyReader, name: str, domain: str, learner: str | None) -> Explanation:
    """For names as a user types them. By default, of the model to take for the domain."""
    model = study.learner(learner) if learner else None
    if model:
        domain = choose("domain", domain, model.domains)
    else:
        domain = choose("held-out or assessed domain", domain, new_domains(study))
        model = choice_for(study, domain).learner
    cls = model.classes.index(choose("class", name, model.classes))
    return explanation(study, model, domain, cls)
