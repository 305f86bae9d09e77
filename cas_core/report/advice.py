"""A summary for programs and notebooks: the keys of `Study.advice` and of `cas assess --json`."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from cas_core.circuits.drift import Drift
from cas_core.circuits.response import response_of
from cas_core.display.text import Markup, joined, render, table
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report, image_table
from cas_core.estimates.gate import gate
from cas_core.metrics import NO_SHARE, accuracy
from cas_core.ranking.choice import choose_model
from cas_core.ranking.scores import SCORES, Scoring, scored
from cas_core.report.sentences import how_it_was_chosen, next_steps, verdict
from cas_core.report.summary import Summary
from cas_core.settings.requests import AssessRequest
from cas_core.study.damage import damage_notice
from cas_core.study.domains import measured, named_domain
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader

_FOLD_COLUMNS = {
    "Held out": "",
    "Models": ",",
    "Best on the sources": "",
    "Source accuracy": ".1%",
    "Held-out accuracy": ".1%",
}


def advice(study: StudyReader, domain: str | None = None) -> dict[str, Any]:
    """Return the advice for a domain. With none, it sees only the sources."""
    if domain is not None:
        domain = named_domain(study, domain)
    choose_model(study, None)  # which says why, if no model has results
    return _advice_of(Summary(study, domain))


def assessment_summary(study: StudyReader, request: AssessRequest) -> Summary:
    """Return the summary of a folder that has just been assessed."""
    named = study.learner(request.learner) if request.learner else None
    return Summary(study, request.domain, named=named)


def assessment(summary: Summary, request: AssessRequest) -> dict[str, Any]:
    """Return the advice for an assessed domain, the tables behind it, and the gate's decision."""
    study, learner, domain = summary.study, summary.learner, request.domain
    decision = None
    if request.has_limits:
        report = class_report(study, learner, domain)
        decision = gate(report, request.min_accuracy, request.min_recall)._asdict()
    scores = [_scores(study, fold, domain) for fold in study.folds]
    return _advice_of(summary) | {
        "labelled": bool((learner.predictions(domain).labels >= 0).all()),
        "scores": pd.concat(scores, ignore_index=True),
        "predictions": image_table(study, learner, domain),
        "drift": _drift(study, learner, domain),
        "skipped": [asdict(problem) for problem in study.assessed[domain].problems],
        "gate": decision,
    }


def study_html(study: StudyReader) -> str:
    """Return a study in a few lines of HTML, as a notebook shows it. It compares no circuit."""
    summary, opening = Summary(study), Markup()
    if study.folds:
        opening = joined([verdict(summary), how_it_was_chosen(summary)])
    folds = table(_FOLD_COLUMNS, (_fold_row(study, fold) for fold in study.folds))
    damage = damage_notice(study)
    return str(render("summary.html", study=study, verdict=opening, folds=folds, damage=damage))


def _advice_of(summary: Summary) -> dict[str, Any]:
    """The sources' figures never stand in for those of a domain: these are then NaN."""
    report = summary.report
    classes, share, unknown_share = report.classes.copy(), report.share, report.unknown_share
    if summary.reason:
        share, unknown_share = NO_SHARE, np.nan
        figures = ["images", "recall", "recall_low", "recall_high", "confused_share"]
        classes = classes.assign(**dict.fromkeys(figures, np.nan))
        classes = classes.assign(verdict="unsure", confused_with=None)
    return {
        "domain": summary.domain,
        "learner": summary.learner.id,
        "chosen_by": summary.chosen_by,
        "tied": [each.id for each in summary.choice.tied] if summary.choice else [],
        "basis": report.basis,
        "accuracy": share.value,
        "accuracy_low": share.low,
        "accuracy_high": share.high,
        "images": report.images,
        "unknown_share": unknown_share,
        "classes": classes,
        "failing": [each.name for each in summary.failures],
        "reason": summary.reason,
        "next_steps": [step.text.striptags() for step in next_steps(summary)],
        "warnings": [*summary.warnings, *filter(None, [damage_notice(summary.study)])],
    }


def _scores(study: StudyReader, fold: FoldResults, domain: str) -> pd.DataFrame:
    """Return a row for each of a fold's models and repairs, the most accurate first."""
    learners = fold.with_repairs

    def by_basis(learner: Learner, basis: str) -> float:
        report = class_report(study, learner, domain)
        if report.reason:
            raise Undefined(report.reason)
        return report.accuracy if report.basis == basis else np.nan

    scoring = Scoring(learners, study.default_setting, domain)
    names = ["recommended", *(name for name, score in SCORES.items() if score.needs_target)]
    columns = {
        "accuracy": measured(learners, lambda x: by_basis(x, "measured")),
        "estimated_accuracy": measured(learners, lambda x: by_basis(x, "estimated")),
        "balanced_accuracy": measured(learners, lambda x: accuracy(x.confusion(domain)).balanced),
        **{name: scored(scoring, name) for name in names},
    }
    rows = pd.DataFrame({name: column["value"] for name, column in columns.items()})
    reasons = pd.concat([column["reason"] for column in columns.values()], axis=1)
    rows["reason"] = [" ".join(row.dropna().unique()) or None for _, row in reasons.iterrows()]
    rows.insert(0, "target", fold.target)
    order = ["accuracy", "estimated_accuracy", "recommended"]
    return rows.sort_values(order, ascending=False, kind="stable").reset_index(names="learner")


def _drift(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame | None:
    """Return the share of its circuit that each class no longer sets off: 1 − its cell of R.

    It is None where the images' classes are neither labelled nor estimated.
    """
    with suppress(Undefined):
        response = response_of(study, Drift(learner, study.default_setting, second=domain))
        drift = 1 - response.matrix.diagonal()
        columns = {
            "class": learner.classes,
            "images": response.heads[0].new.counts.round().astype(int),
            "drift": drift,
            "noise": response.noise,
            "drifting": drift > response.noise,
        }
        rows = pd.DataFrame(columns)
        return rows.sort_values(["drifting", "drift"], ascending=False, ignore_index=True)
    return None


def _fold_row(study: StudyReader, fold: FoldResults) -> tuple[object, ...]:
    with suppress(Undefined):
        best = choose_model(study, None, fold.name).learner
        held_out = measured([best], Learner.target_accuracy)["value"].iloc[0]
        return fold.name, len(fold.learners), best.id, best.source_accuracy(), held_out
    return fold.name, len(fold.learners), "–", None, None
