"""The model to take. Every page, command and export asks `choose_model`.

The most accurate model wins, by the best evidence there is:

1. the domain's labels, of all its images or of a drawn sample;
2. else the estimate from the references;
3. else accuracy on the sources' validation images.

No circuit enters, so no slider moves the choice.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from cas_core.circuits.explanation import Explanation, explanation
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report
from cas_core.estimates.repair import repairs_of
from cas_core.metrics import Mask, PairedMistakes
from cas_core.ranking.cautions import may_have_seen_validation
from cas_core.settings.names import choose
from cas_core.study.domains import default_domain, measured, new_domains
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader

Grounds = Literal["labels", "estimate", "sources"]
_GROUNDS: dict[str, Grounds] = {"measured": "labels", "estimated": "estimate"}


@dataclass(frozen=True, eq=False)
class Choice:
    """The model to take, and what decided."""

    learner: Learner
    by: Grounds
    accuracies: pd.Series  # that decided, by model id, the best first
    rivals: list[Learner]  # all that were compared, with the winner

    @cached_property
    def tied(self) -> list[Learner]:
        """The rivals that the sources cannot tell from the winner, if the sources decided."""
        if self.by != "sources":
            return []
        wrong = _wrong_on_sources(self.learner)
        return [
            rival
            for rival in self.rivals
            if rival.fold == self.learner.fold
            and rival.id not in (self.learner.id, self.learner.original_id)
            and PairedMistakes.between(wrong, _wrong_on_sources(rival)).may_be_chance
        ]


@cached()
def choose_model(study: StudyReader, domain: str | None, fold: str | None = None) -> Choice:
    """Return the model to take for a new domain. It may be a repaired one.

    With no domain only the sources are seen, and the models are those of `fold`: by default, the
    fold with the most sources. Ties go to a repair, and then to the better one on the sources.
    """
    if domain is None:
        return _by_sources(fold_to_choose_from(study, fold).learners)
    rivals = candidates(study, domain)
    reports = []
    for rival in sorted(rivals, key=_precedence):
        with suppress(Undefined):
            reports.append(class_report(study, rival, domain))
    for basis, grounds in _GROUNDS.items():
        known = [report for report in reports if report.basis == basis and not report.reason]
        if known:
            known.sort(key=lambda report: -report.accuracy)
            accuracies = pd.Series({report.learner.id: report.accuracy for report in known})
            return Choice(known[0].learner, grounds, accuracies, [x.learner for x in known])

    originals = [rival for rival in rivals if not rival.record.repaired]
    choice = _by_sources(originals or rivals)  # a repair outlives the model that it was made from
    in_service = [x for x in repairs_of(study, choice.learner) if x in rivals]
    if in_service:
        return Choice(in_service[0], "sources", choice.accuracies, choice.rivals)
    return choice


def model_to_take(study: StudyReader, target: str | None = None) -> Learner:
    """Return the model that the overview opens on, or that to take from the fold `target`."""
    domain = default_domain(study) if target is None else study.fold(target).target
    with suppress(Undefined):  # a run may not have reached the domain yet
        return choose_model(study, domain, target).learner
    return choose_model(study, None, target).learner


def starred(study: StudyReader, target: str | None = None) -> Learner | None:
    """Return the model that a ranking marks as the one to take, if any has results."""
    with suppress(Undefined):
        return model_to_take(study, target)
    return None


def learner_and_domain(study: StudyReader, domain: str, learner: str | None) -> tuple[Learner, str]:
    """Return the model and the domain that a user typed. By default it is the model to take."""
    if learner:
        found = study.learner(learner)
        return found, choose("domain", domain, found.domains)
    domain = choose("held-out or assessed domain", domain, new_domains(study))
    return choose_model(study, domain).learner, domain


def explained(study: StudyReader, name: str, domain: str, learner: str | None) -> Explanation:
    """Return the explanation of a class, for names as a user types them."""
    model, domain = learner_and_domain(study, domain, learner)
    return explanation(
        study, model, domain, model.classes.index(choose("class", name, model.classes))
    )


def candidates(study: StudyReader, domain: str) -> list[Learner]:
    """Return the models of the latest data that have answered on a domain that is no source."""
    able = [
        learner
        for learner in study.learners
        if domain not in learner.fold.sources and learner.has("predictions", domain)
    ]
    if not able:
        raise Undefined(f"No model that never saw {domain!r} has been measured on it.")

    def task(learner: Learner) -> tuple[str, tuple[str, ...]]:
        return study.catalog_of(learner, domain).fingerprints[domain], learner.classes

    return [learner for learner in able if task(learner) == task(able[0])]


def fold_to_choose_from(study: StudyReader, name: str | None = None) -> FoldResults:
    """Return the named fold, or else the one with the most sources that has results."""
    if name is not None:
        return study.fold(name)
    if not study.folds:
        raise Undefined(f"The study {study.name!r} has no models yet.")
    latest = study.folds[0].catalog.fingerprints

    def merit(fold: FoldResults) -> tuple[bool, bool, int]:
        has_results = any(learner.measurements("predictions") for learner in fold.learners)
        return has_results, fold.catalog.fingerprints == latest, len(fold.sources)

    return max(study.folds, key=merit)


def _by_sources(learners: list[Learner]) -> Choice:
    """Choose by source accuracy, among the models for which it means the same."""
    table = measured(learners, Learner.source_accuracy)
    able = [learner for learner in learners if pd.notna(table.loc[learner.id, "value"])]
    if not able:
        raise Undefined(f"No model can be chosen. {table['reason'].mode().iloc[0]}")

    def standing(learner: Learner) -> tuple[bool, int]:
        return not may_have_seen_validation(learner), len(learner.fold.sources)

    best = max(map(standing, able))
    rivals = sorted((learner for learner in able if standing(learner) == best), key=_precedence)
    return Choice(rivals[0], "sources", table["value"][[rival.id for rival in rivals]], rivals)


def _precedence(learner: Learner) -> tuple[float, float]:
    """Order the latest repair first, and then the models by falling source accuracy."""
    repaired = learner.record.repaired
    made = repaired.made.timestamp() if repaired else 0
    try:
        return -made, -learner.source_accuracy()
    except Undefined:
        return -made, 0


def _wrong_on_sources(learner: Learner) -> Mask:
    answers = map(learner.predictions, learner.fold.sources)
    return np.concatenate([each.logits.argmax(axis=1) != each.labels for each in answers])
