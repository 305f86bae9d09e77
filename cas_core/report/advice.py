"""A study's models held against a domain that arrived later, with or without labels.

A summary as plain values, for `Study.advice` and `cas assess`.
"""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from cas_core.circuits.drift import Drift
from cas_core.errors import Undefined
from cas_core.estimates.class_report import image_table
from cas_core.estimates.rates import rates
from cas_core.ranking.scores import SCORES, Scoring, scored
from cas_core.report.summary import Summary
from cas_core.settings.measurements import Setting
from cas_core.study.damage import damage_notice
from cas_core.study.domains import measured, named_domain
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader


def shown_scores() -> list[str]:
    return ["recommended", *(name for name, score in SCORES.items() if score.needs_target)]


@dataclass(frozen=True)
class Assessment:
    study: StudyReader
    domain: str
    setting: Setting

    def scores(self, fold: FoldResults) -> pd.DataFrame:
        """One row a model, the recommended first. Accuracy needs labels."""
        scoring = Scoring(fold.learners, self.setting, self.domain)
        columns = {name: scored(scoring, name) for name in shown_scores()} | {
            "accuracy": measured(fold.learners, lambda x: x.accuracy(self.domain)),
            "balanced_accuracy": measured(fold.learners, self._balanced_accuracy),
        }
        table = pd.DataFrame({name: column["value"] for name, column in columns.items()})
        reasons = pd.concat([column["reason"] for column in columns.values()], axis=1)
        table["reason"] = [" ".join(r.dropna().unique()) or None for _, r in reasons.iterrows()]
        table.insert(0, "target", fold.target)
        table = table.sort_values("recommended", ascending=False, kind="stable")
        return table.reset_index(names="learner")

    def drift(self, learner: Learner) -> pd.DataFrame:
        """One row a class, by label or else by prediction: its mean drift from the sources."""
        found = Drift(learner, self.setting, to=self.domain)
        table = pd.DataFrame(
            {
                "class": learner.classes,
                "images": learner.table(self.domain, self.setting.effect).counts.sum(axis=0),
                "drift": found.drift,
                "noise": found.floor.noise,
                "drifting": found.found.drifting,
            }
        )
        return table.sort_values(["drifting", "drift"], ascending=False, ignore_index=True)

    def _balanced_accuracy(self, learner: Learner) -> float:
        learner.accuracy(self.domain)  # so that both give the same reason
        return rates(learner, self.domain).balanced


def advice(study: StudyReader, domain: str | None = None) -> dict[str, Any]:
    """With no domain it sees only the sources."""
    summary = Summary(study, None if domain is None else named_domain(study, domain))
    if summary.domain is None and summary.why_no_choice:
        raise Undefined(summary.why_no_choice)
    return plain(summary)


def assessed(summary: Summary) -> dict[str, Any]:
    """The advice for an assessed domain, with the tables behind it."""
    study, learner, domain = summary.study, summary.learner, str(summary.domain)
    assessment = Assessment(study, domain, study.default_setting)
    predictions = image_table(study, learner, domain)
    drift = None
    with suppress(Undefined):  # without circuits at this setting the rest still stands
        drift = assessment.drift(learner)
    tables = {
        "labelled": bool(predictions["label"].notna().all()),
        "scores": pd.concat(map(assessment.scores, study.folds), ignore_index=True),
        "predictions": predictions,
        "drift": drift,
        "skipped": [asdict(problem) for problem in study.assessed[domain].problems],
    }
    return plain(summary) | tables


def plain(summary: Summary) -> dict[str, Any]:
    """The sources' figures never stand in for those of a domain: these are then NaN."""
    classes, accuracy = summary.class_report.classes.copy(), summary.accuracy
    if summary.reason:
        nothing = float("nan")
        accuracy = accuracy._replace(value=nothing, low=nothing, high=nothing)
        classes = classes.assign(
            images=nothing, recall=nothing, confused_with=None, confused_share=nothing
        )
    choice = summary.source_choice if summary.chosen_by == "sources" else None
    return {
        "domain": summary.domain,
        "learner": summary.learner.id,
        "chosen_by": summary.chosen_by,
        "tied": [each.id for each in choice.tied] if choice else [],
        "basis": summary.basis,
        "accuracy": accuracy.value,
        "accuracy_low": accuracy.low,
        "accuracy_high": accuracy.high,
        "images": accuracy.images,
        "classes": classes,
        "failing": [each.name for each in summary.failures],
        "reason": summary.reason,
        "warnings": [*summary.warnings, *filter(None, [damage_notice(summary.study)])],
    }
