"""What a study advises for one new domain, or for none: the model to take, and how it does there.

The overview, the report, `cas assess` and `Study.advice` all put one `Summary` into words.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from cas_core.audit import copy_warnings
from cas_core.circuits.drift import Drift, default_drift
from cas_core.errors import Undefined
from cas_core.estimates.class_report import FAILS_BELOW, ClassFigures, ClassReport, class_report
from cas_core.estimates.labels import given_labels
from cas_core.estimates.repair import Repair, made_repair, propose_repair, repairs_of
from cas_core.ranking.cautions import accuracy_cautions
from cas_core.ranking.choice import Choice, Grounds, choose_model
from cas_core.runs.circuits import Domains, sources
from cas_core.settings.measurements import Setting
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults, Pool, learner_labels, series_of
from cas_core.study.reader import StudyReader

CLASSES_NAMED = 3
_MOST_DOMAINS, _PICTURES_ACROSS = 6, 8
_FAR_BETTER = 0.1  # in accuracy, from the model's to the lower end of a reference's


class DomainTile(NamedTuple):
    """One class, or all of them, in one domain."""

    domain: str
    is_estimated: bool
    recall: float  # NaN where there is no figure
    images: list[int]

    @property
    def fails(self) -> bool:
        """Whether the recall is low enough to stand out."""
        return self.recall < FAILS_BELOW


@dataclass(frozen=True, eq=False)
class Summary:
    """A study's advice. No circuit enters it, so no slider moves it.

    What has no answer yet raises `Undefined`.
    """

    study: StudyReader
    domain: str | None = None  # held out or assessed
    target: str | None = None  # with no domain, the fold to choose from
    named: Learner | None = None  # a model to report on, in place of the one to take

    @cached_property
    def choice(self) -> Choice | None:
        """The choice of the model, unless it was named or none has results."""
        for domain in () if self.named else dict.fromkeys([self.domain, None]):
            with suppress(Undefined):
                return choose_model(self.study, domain, self._fold_name)
        return None

    @cached_property
    def learner(self) -> Learner:
        """The named model, else the one to take, else the first that there is."""
        if self.named:
            return self.named
        if self.choice:
            return self.choice.learner
        if not self.study.folds:
            raise Undefined(f"The study {self.study.name!r} has no models yet.")
        return self.study.fold(self._fold_name or self.study.folds[0].name).learners[0]

    @property
    def chosen_by(self) -> Grounds | None:
        """What chose the model, if anything did."""
        return self.choice.by if self.choice else None

    @property
    def has_rivals(self) -> bool:
        """Whether the model was chosen among several."""
        return self.choice is not None and len({x.original_id for x in self.choice.rivals}) > 1

    @property
    def has_star(self) -> bool:
        """Whether a ★ marks the model, as it does in a ranking."""
        return self.has_rivals and self.fold.has_ranking

    @cached_property
    def fold(self) -> FoldResults:
        """The model's fold."""
        return next(fold for fold in self.study.folds if self.learner in fold.with_repairs)

    @cached_property
    def labels(self) -> dict[str, str]:
        """A label for each model. Where rivals come from several folds, it names the fold too."""
        rivals = self.choice.rivals if self.choice else []
        mixed = len({each.target for each in rivals}) > 1
        return {
            key: f"{label} · without {fold.target}" if mixed and fold.target else label
            for fold in self.study.folds
            for key, label in learner_labels(fold.with_repairs).items()
        }

    @property
    def report(self) -> ClassReport:
        """The model's figures on the domain or, until that has been measured, on the sources."""
        return self._report_and_reason[0]

    @property
    def reason(self) -> str | None:
        """Why there is no figure for the domain, if there is none."""
        return self._report_and_reason[1]

    @property
    def failures(self) -> list[ClassFigures]:
        """The classes that fail, the worst first. The sources cannot say what fails elsewhere."""
        return self.report.weakest if self.domain and not self.reason else []

    @property
    def shown(self) -> list[ClassFigures]:
        """The worst failures or, with no domain, the weakest classes on the sources."""
        return [] if self.reason else self.report.weakest[:CLASSES_NAMED]

    @property
    def at_risk(self) -> list[int]:
        """The numbers of the classes that are `shown`."""
        return [each.number for each in self.shown]

    @property
    def featured(self) -> int | None:
        """The class that the pictures show, if any is named."""
        return next(iter(self.at_risk), None)

    def drift(self, setting: Setting) -> Drift:
        """Return the drift from the sources to the domain, if it has circuits, or among them."""
        measured = self.domain is not None and self.learner.has("effects", self.domain)
        return default_drift(self.learner, setting, self.domain if measured else None)

    @cached_property
    def tiles(self) -> list[DomainTile]:
        """The featured class, or all classes, in the model's sources and last in the new domain."""
        reports = []
        for source in self.learner.fold.sources[: _MOST_DOMAINS - 1]:
            with suppress(Undefined):
                reports.append(class_report(self.study, self.learner, source))
        if self.report.domain:
            reports.append(self.report)
        return [_tile(x, self.featured, _PICTURES_ACROSS // len(reports)) for x in reports]

    @cached_property
    def repaired(self) -> Learner | None:
        """The model itself if it was repaired for this domain, or else its latest such repair."""
        made = self.learner.record.repaired
        if made:
            return self.learner if made.domain == self.domain else None
        return next(iter(repairs_of(self.study, self.learner, self.domain or "")), None)

    @cached_property
    def repair(self) -> tuple[Repair, str | None]:
        """The repair that was made or could be, and what speaks against making it."""
        if self.repaired:
            return made_repair(self.study, self.repaired), None
        if self.domain is None:
            raise Undefined("A repair needs a domain.")
        original = self.study.learner(self.learner.original_id)
        proposal = propose_repair(self.study, original, self.domain)
        return proposal.repair, proposal.objection

    @property
    def may_be_repaired(self) -> bool:
        """Whether a repair for the domain is neither made yet, nor declined, nor impossible."""
        if self.repaired or not self.learner.folder.has_weights():
            return False
        try:
            return self.repair[1] is None
        except Undefined:  # `cas repair` measures what it lacks
            return True

    @cached_property
    def better_reference(self) -> tuple[str, float] | None:
        """A reference whose probe beats the model by far, with the least accuracy that it has."""
        evidence = self.report.evidence
        if evidence is None or evidence.objection:
            return None
        unaided, floors = evidence.without_labels(), {}
        for reference, judged in zip(self.study.references, unaided.judgement.answers, strict=True):
            answers = np.zeros(len(evidence.ids), np.int64)
            answers[evidence.judged] = judged
            floors[reference.name] = evidence.estimated_accuracy(answers).low
        name = max(floors, key=floors.__getitem__)
        return (name, floors[name]) if floors[name] > self.report.accuracy + _FAR_BETTER else None

    @cached_property
    def warnings(self) -> list[str]:
        """What a reader should know before trusting the figures."""
        found = copy_warnings(self.study, self.learner, self.domain)
        if self.domain in self.study.assessed:
            found += self.study.assessed[self.domain].remarks
        if self.domain and self.domain in self.learner.domains:
            found += given_labels(self.study, self.learner, self.domain).warnings
        label = self.labels[self.learner.id]
        return found + [f"{label}: {caution}" for caution in accuracy_cautions(self.learner)]

    @cached_property
    def held_out_folds(self) -> list[FoldResults]:
        """The folds of the model's data that hold a domain out."""
        same_data = self.fold.catalog.fingerprints
        return [f for f in self.study.folds if f.target and f.catalog.fingerprints == same_data]

    @cached_property
    def track_record(self) -> dict[str, float]:
        """For each held-out domain, the accuracy there of the model that the sources chose."""
        accuracies = {}
        for fold in self.held_out_folds:
            with suppress(Undefined):
                learner = choose_model(self.study, None, fold.name).learner
                accuracies[learner.held_out] = learner.target_accuracy()
        return accuracies

    @cached_property
    def tested_pools(self) -> list[Pool]:
        """The largest series of like pools with a held-out domain."""
        return next(iter(series_of(p for fold in self.held_out_folds for p in fold.pools)), [])

    @property
    def _fold_name(self) -> str | None:
        held_out = (fold.name for fold in self.study.folds if self.domain == fold.name)
        return next(held_out, self.target)

    @cached_property
    def _report_and_reason(self) -> tuple[ClassReport, str | None]:
        try:
            report = class_report(self.study, self.learner, self.domain)
        except Undefined as missing:
            return class_report(self.study, self.learner, None), str(missing)
        return report, report.reason


# A reader is one state of a study, so a summary stays true for as long as its reader is in use.
summary_of = lru_cache(maxsize=8)(Summary)


def report_circuits(summary: Summary) -> tuple[list[Learner], Domains]:
    """Return the models whose circuits a report shows or ranks, and the domains of each."""
    if not summary.study.folds:
        return [], sources
    shown = summary.learner
    ranked = [x for fold in (summary.fold, *summary.held_out_folds) for x in fold.learners]

    def domains(learner: Learner) -> Collection[str]:
        if learner.id == shown.id and summary.domain:
            return (*learner.fold.sources, summary.domain)
        return sources(learner)

    return [shown, *ranked], domains


def wrong_images(report: ClassReport, weak: ClassFigures, most: int) -> list[tuple[int, str]]:
    """Return the ids and answers of a class's wrong images, those taken for its rival first."""
    classes = report.learner.classes
    rows = np.flatnonzero((report.likely == weak.number) & (report.predicted != weak.number))
    is_rivals = report.predicted[rows] == classes.index(weak.confused_with)
    rows = rows[np.lexsort((report.ids[rows], -report.weights[rows, weak.number], ~is_rivals))]
    return [(int(report.ids[row]), classes[report.predicted[row]]) for row in rows[:most]]


def _tile(report: ClassReport, number: int | None, pictures: int) -> DomainTile:
    """Ids are hashes, so the first are a fair draw. An estimate shows its surest images."""
    rows, recall, estimated = np.argsort(report.ids), report.accuracy, report.basis == "estimated"
    if number is not None:
        recall, estimated = float(report.classes["recall"][number]), report.has_estimated_classes
        rows = np.lexsort((report.ids, -report.weights[:, number].round(2)))
        rows = rows[report.likely[rows] == number]
    drawn = list(dict.fromkeys(report.ids[rows].tolist()))[:pictures]
    return DomainTile(str(report.domain), estimated, recall, drawn)
