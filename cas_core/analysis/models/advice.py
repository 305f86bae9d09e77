"""A briefing as plain values, for `Study.advice` and `cas assess`."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

import pandas as pd

from cas_core.analysis.classes.assessment import Assessment
from cas_core.analysis.classes.images import image_table
from cas_core.analysis.classes.new_domains import named_domain
from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import Undefined
from cas_core.study.damage import damage_notice
from cas_core.study.reader import StudyReader


def advice(study: StudyReader, domain: str | None = None) -> dict[str, Any]:
    """With no domain it sees only the sources."""
    briefing = Briefing(study, None if domain is None else named_domain(study, domain))
    if briefing.domain is None and briefing.why_no_choice:
        raise Undefined(briefing.why_no_choice)
    return plain(briefing)


def assessed(briefing: Briefing) -> dict[str, Any]:
    """The advice for an assessed domain, with the tables behind it."""
    study, learner, domain = briefing.study, briefing.learner, str(briefing.domain)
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
    return plain(briefing) | tables


def plain(briefing: Briefing) -> dict[str, Any]:
    """The sources' figures never stand in for those of a domain: these are then NaN."""
    classes, accuracy = briefing.outlook.classes.copy(), briefing.accuracy
    if briefing.reason:
        nothing = float("nan")
        accuracy = accuracy._replace(value=nothing, low=nothing, high=nothing)
        classes = classes.assign(
            images=nothing, recall=nothing, confused_with=None, confused_share=nothing
        )
    choice = briefing.source_choice if briefing.chosen_by == "sources" else None
    return {
        "domain": briefing.domain,
        "learner": briefing.learner.id,
        "chosen_by": briefing.chosen_by,
        "tied": [each.id for each in choice.tied] if choice else [],
        "basis": briefing.basis,
        "accuracy": accuracy.value,
        "accuracy_low": accuracy.low,
        "accuracy_high": accuracy.high,
        "images": accuracy.images,
        "classes": classes,
        "failing": [each.name for each in briefing.failures],
        "reason": briefing.reason,
        "warnings": [*briefing.warnings, *filter(None, [damage_notice(briefing.study)])],
    }
