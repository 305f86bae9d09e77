"""What a study advises for one domain, or for none. `report` puts it into words and pictures.

The folds that advice from the sources alone needs, and the requests that train them.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from cas_core.audit import copy_warnings
from cas_core.circuits.drift import Drift
from cas_core.errors import Undefined
from cas_core.estimates.class_report import (
    FEWEST_COUNTED,
    Basis,
    ClassReport,
    InDomain,
    Weakness,
    across_domains,
    class_report,
    sample_warnings,
    weaknesses,
)
from cas_core.estimates.rates import NAMED
from cas_core.estimates.repair import Comparison, before_and_after, preview_repair, repairs_of
from cas_core.ranking.choice import (
    By,
    Choice,
    DomainChoice,
    candidates,
    choice_among,
    choice_for,
    choice_in,
    deciding_fold,
)
from cas_core.ranking.robustness import cautions
from cas_core.report.trials import EstimateRecord, TrackRecord, estimate_record, track_record
from cas_core.settings.measurements import Setting
from cas_core.settings.names import Units
from cas_core.settings.requests import ExtendRequest
from cas_core.study.learner import Learner
from cas_core.study.pools import NO_TARGET, FoldResults, Pool, learner_labels, series_of
from cas_core.study.reader import StudyReader

_NOTABLE_GAP = 0.05


class Figure(NamedTuple):
    """An accuracy with its 90 % interval. The sources' is no forecast, and so has none."""

    value: float
    low: float
    high: float
    images: int

    @property
    def is_rough(self) -> bool:
        return self.images < FEWEST_COUNTED


@dataclass(frozen=True, eq=False)
class Summary:
    """No circuit enters the advice, so no slider moves it.

    What has no answer yet raises `Undefined`.
    """

    study: StudyReader
    domain: str | None = None  # held out or assessed
    target: str | None = None  # with no domain, the fold to choose from; by default the study's
    named: Learner | None = None  # a model to report on, in place of the one to take

    @cached_property
    def learner(self) -> Learner:
        """The model to take or, if none can be recommended, the first with results."""
        if self.named:
            return self.named
        if self.domain_choice:
            return self.domain_choice.learner
        if self.source_choice:
            return self.source_choice.learner
        return max(self.rivals, key=lambda each: bool(each.files))

    @cached_property
    def rivals(self) -> list[Learner]:
        """The models to choose from. None of them has seen the domain."""
        if self.domain is None:
            return deciding_fold(self.study, self.target).learners
        with suppress(Undefined):
            return candidates(self.study, self.domain)
        held_out = (fold for fold in self.study.folds if fold.target == self.domain)
        return next(held_out, deciding_fold(self.study)).learners

    @cached_property
    def source_choice(self) -> Choice | None:
        """Among the rivals with the most sources: their scores compare with no others."""
        most = max(len(each.fold.sources) for each in self.rivals)
        with suppress(Undefined):
            return choice_among([each for each in self.rivals if len(each.fold.sources) == most])
        return None

    @cached_property
    def domain_choice(self) -> DomainChoice | None:
        """None unless the domain's own labels or images decided."""
        if self.domain is not None and self.named is None:
            with suppress(Undefined):
                if (found := choice_for(self.study, self.domain)).by != "sources":
                    return found
        return None

    @property
    def chosen_by(self) -> By | None:
        """None where the model was named, or nothing supports it."""
        if self.domain_choice:
            return self.domain_choice.by
        return "sources" if self.source_choice and self.named is None else None

    @property
    def why_no_choice(self) -> str | None:
        try:
            if not (self.chosen_by or self.named):
                choice_in(self.fold)
        except Undefined as missing:
            return str(missing)
        return None

    @cached_property
    def fold(self) -> FoldResults:
        return next(fold for fold in self.study.folds if self.learner in fold.with_repairs)

    @cached_property
    def labels(self) -> dict[str, str]:
        """Where the rivals come from several folds, a label says what its model was kept from."""
        mixed = len({each.target for each in self.rivals}) > 1
        return {
            key: f"{label} · without {fold.target}" if mixed and fold.target else label
            for fold in self.study.folds
            for key, label in learner_labels(fold.with_repairs).items()
        }

    @property
    def class_report(self) -> ClassReport:
        """On the domain or, until it has been measured, on the sources."""
        return self._class_report_and_reason[0]

    @property
    def basis(self) -> Basis:
        return self.class_report.basis

    @property
    def reason(self) -> str | None:
        """Why there is no figure for the domain."""
        return self._class_report_and_reason[1]

    @property
    def accuracy(self) -> Figure:
        """A choice by labels is scored on the images that had no part in it."""
        if self.basis == "sources":
            return Figure(self.learner.source_accuracy(), np.nan, np.nan, self.class_report.images)
        found = self.domain_choice.class_report if self.domain_choice else self.class_report
        return Figure(found.accuracy, found.low, found.high, found.images)

    @cached_property
    def signal_failed(self) -> bool:
        """Whether what would name the weak classes did no better than chance in the back-test."""
        if self.basis == "sources":
            return self.track_record is not None and self.track_record.classes.is_within_chance
        record = self.estimate_record if self.basis == "estimated" else None
        return record is not None and record.classes.is_no_better_than_chance

    @cached_property
    def weaknesses(self) -> list[Weakness]:
        return [] if self.reason or self.signal_failed else weaknesses(self.class_report)

    @property
    def failures(self) -> list[Weakness]:
        """Only on a domain: the sources cannot say what will fail elsewhere."""
        return [each for each in self.weaknesses if each.fails] if self.domain else []

    @property
    def worst(self) -> Weakness | None:
        """The failure that the accuracy hides most."""
        hidden = (x for x in self.failures if x.recall < self.accuracy.value - _NOTABLE_GAP)
        return next(hidden, None)

    @property
    def shown(self) -> list[Weakness]:
        """The worst failures. With none, or with no domain, the weakest classes."""
        return (self.failures or self.weaknesses)[:NAMED]

    @property
    def at_risk(self) -> list[int]:
        return [each.number for each in self.shown]

    @property
    def featured(self) -> int | None:
        """The class that the pictures show, if any is named."""
        return next(iter(self.at_risk), None)

    def drift(self, setting: Setting, units: Units = "adapter") -> Drift:
        """From the sources to the domain, where its circuits are measured; else among them."""
        measured = self.domain is not None and self.learner.has("effects", self.domain)
        return Drift(
            self.learner, setting.replace(units=units), to=self.domain if measured else None
        )

    @cached_property
    def across_domains(self) -> list[InDomain]:
        return across_domains(self.study, self.class_report, self.featured)

    @cached_property
    def repaired(self) -> Learner | None:
        made = repairs_of(self.study, self.learner, self.domain) if self.domain else []
        return next(iter(made), None)

    @cached_property
    def repair(self) -> Comparison:
        """What the latest repair gained or, with none, what one would."""
        if self.repaired:
            return before_and_after(self.study, self.repaired)
        if self.domain is None:
            raise Undefined("A repair needs a domain.")
        return preview_repair(self.study, self.learner, self.domain)

    @cached_property
    def warnings(self) -> list[str]:
        label = self.labels[self.learner.id]
        found = copy_warnings(self.study, self.learner, self.domain)
        if self.domain in self.study.assessed:
            found += self.study.assessed[self.domain].remarks
            with suppress(Undefined):
                found += sample_warnings(self.learner, self.domain)
        if made := self.learner.record.repaired:
            found.append(f"{label} is a repair, and has seen images of {made.domain!r}.")
        return found + [f"{label}: {caution}" for caution in cautions(self.learner)]

    @cached_property
    def track_record(self) -> TrackRecord | None:
        return track_record(self.held_out_folds)

    @cached_property
    def estimate_record(self) -> EstimateRecord | None:
        return estimate_record(self.study, self.held_out_folds)

    @property
    def interval_failed(self) -> bool:
        """Whether the estimate was further off on held-out domains than its interval allows."""
        record, (value, low, high, _) = self.estimate_record, self.accuracy
        return record is not None and record.error > max(value - low, high - value)

    @cached_property
    def held_out_folds(self) -> list[FoldResults]:
        same_data = self.fold.catalog.fingerprints
        return [f for f in self.study.folds if f.target and f.catalog.fingerprints == same_data]

    @cached_property
    def evidence(self) -> list[Pool]:
        """The largest series of like pools with a held-out domain."""
        return next(iter(series_of(p for fold in self.held_out_folds for p in fold.pools)), [])

    @property
    def unseen(self) -> list[str]:
        """The study's own domains that the model was not trained on."""
        return [name for name in self.fold.catalog.domains if name not in self.fold.sources]

    @cached_property
    def _class_report_and_reason(self) -> tuple[ClassReport, str | None]:
        try:
            found = class_report(self.study, self.learner, self.domain)
        except Undefined as missing:
            return class_report(self.study, self.learner, None), str(missing)
        return found, found.reason


# A reader is one state of a study, so a summary stays true for as long as its reader is in use.
summary_of = lru_cache(maxsize=8)(Summary)


def never_held_out(summary: Summary) -> list[str]:
    targets = {fold.target for fold in summary.held_out_folds}
    return [name for name in summary.fold.catalog.domains if name not in targets]


def complete_run(summary: Summary) -> ExtendRequest | None:
    """What trains the models' twins on every domain, where that is missing and possible."""
    is_a_domain = NO_TARGET in summary.fold.catalog.domains
    return _twins(summary, [NO_TARGET]) if summary.unseen and not is_a_domain else None


def evidence_run(summary: Summary) -> ExtendRequest | None:
    """What holds out the domains that never were."""
    missing = never_held_out(summary)
    return _twins(summary, missing) if missing else None


def _twins(summary: Summary, targets: list[str]) -> ExtendRequest | None:
    study, fold = summary.study, summary.fold
    ours = [each for each in fold.learners if not each.record.added]
    records = (each.record for each in study.learners)
    everyone = all(not x.added and x.catalog == fold.catalog.key for x in records)
    named = () if everyone else tuple(each.id for each in ours)
    return ExtendRequest(study=study.name, learner=named, target=tuple(targets)) if ours else None
