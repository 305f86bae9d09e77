"""The model to take for one domain, among those that never saw it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.classes.outlook import Ids, Outlook, estimate, outlook
from cas_core.analysis.classes.truth import truth
from cas_core.analysis.models.choice import choice_among
from cas_core.analysis.models.scores import measured
from cas_core.errors import Undefined
from cas_core.study.learner import Learner
from cas_core.study.pools import Pool
from cas_core.study.reader import StudyReader

By = Literal["labels", "estimate", "sources"]

# To choose by labels takes this many, and as many again to score the choice.
_FEWEST_CHOOSING = 50


@dataclass(frozen=True, eq=False)
class DomainChoice:
    by: By
    scores: pd.Series  # what decided, by id, the best first; an accuracy unless by the sources
    learner: Learner
    # For a choice by labels, on the other half of the images: the winner's own score is too high.
    outlook: Outlook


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
    return DomainChoice(by, scores, best, outlook(study, best, domain, others))


@lru_cache(maxsize=8)  # a reader is one state of a study, its labels included
def accuracies_on(study: StudyReader, pool: Pool, domain: str) -> tuple[pd.Series, bool]:
    """By id, NaN where there is no confident figure; and whether they are estimates."""
    bases = set()

    def accuracy(learner: Learner) -> float:
        found = outlook(study, learner, domain)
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
