"""All of `cas label` and `cas repair`, and the runs that estimates and repairs need."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from cas_core.data.sheets import read_columns
from cas_core.display.text import csv_bytes
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import class_report
from cas_core.estimates.evidence import evidence_on
from cas_core.estimates.labels import draw_sample, given_labels, keep_label_file
from cas_core.estimates.repair import (
    check_repairable,
    make_repair,
    original_of,
    propose_repair,
)
from cas_core.ranking.choice import choose_model, learner_and_domain
from cas_core.runs.assessing import repair_measurements
from cas_core.runs.circuits import can_run
from cas_core.runs.judging import needs_judging
from cas_core.settings.names import choose
from cas_core.settings.requests import ExtendRequest, Request
from cas_core.study.files import write_bytes
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import output_path

_KEYS = (
    *("learner", "from", "domain", "method", "labels", "basis", "images", "before", "after"),
    *("gain_low", "gain_high", "changed", "source_before", "source_after", "classes"),
    *("reason", "warnings"),
)


def draw_for_labelling(
    study: StudyReader, domain: str, count: int, learner: str | None, output: Path | None
) -> pd.DataFrame:
    """Draw a sample of a domain, and return its images' `path` beside an empty `class`.

    They are written to `output` too, unless that is a file that may hold labels.
    """
    model, domain = _new_domain(study, domain, learner)
    if output and output_path(output, study.workspace).exists() and not _is_blank_form(output):
        raise CasError(f"{output} exists, and may hold labels. Name another file.")
    paths = draw_sample(study, model, domain, count, evidence_on(study, model, domain).doubt)
    rows = pd.DataFrame({"path": paths.to_numpy(), "class": ""})
    if output:
        write_bytes(output, csv_bytes(rows))
    return rows


def keep_labels(
    study: StudyReader, domain: str, file: Path, learner: str | None = None, random: bool = False
) -> dict[str, Any]:
    """Keep a file's labels, and return the JSON keys of `cas label`."""
    model, domain = _new_domain(study, domain, learner)
    count, replaced = keep_label_file(study, model, domain, file, random)
    study = read_study(study.workspace, study.name)
    model = study.learner(model.id)
    report = class_report(study, model, domain)
    return {
        "domain": domain,
        "learner": model.id,
        "labels": count,
        "replaced": replaced,
        "pending": len(given_labels(study, model, domain).pending),
        "basis": report.basis,
        "accuracy": report.accuracy,
        "accuracy_low": report.share.low,
        "accuracy_high": report.share.high,
    }


def _new_domain(study: StudyReader, domain: str, learner: str | None) -> tuple[Learner, str]:
    model, domain = learner_and_domain(study, domain, learner)
    if domain in model.fold.sources:
        raise CasError(f"{model.id} was trained on {domain!r}. Name a new domain.")
    return model, domain


def repair_model(
    study: StudyReader,
    domain: str,
    run: Callable[[Request], object],
    *,
    learner: str | None = None,
    labels: Path | None = None,
    random_sample: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Repair a model for a domain, and return the JSON keys of `cas repair`.

    `run` carries out the requests that need a worker.
    """
    if random_sample and not labels:
        raise CasError("--random-sample says how the images in --labels were drawn. Give both.")
    domain = choose("domain", domain, dict.fromkeys(d for x in study.learners for d in x.domains))
    if learner:
        check_repairable(study.learner(learner), domain)
    outcome = dict.fromkeys(_KEYS) | {"domain": domain, "warnings": []}
    if labels:
        outcome["warnings"] = keep_labels(study, domain, labels, learner, random_sample)["replaced"]
        study = read_study(study.workspace, study.name)

    def parent_in(study: StudyReader) -> Learner:
        if learner:
            return study.learner(learner)
        return original_of(study, choose_model(study, domain).learner)

    for _ in range(2):  # once the references have judged, the model to take may be another
        if request := lacking(study, parent_in(study), domain):
            run(request)
            study = read_study(study.workspace, study.name)
            if needs_judging(study, domain, ()):  # they cannot be had, and the run has said why
                break
    parent = parent_in(study)
    outcome["from"] = parent.id
    try:
        proposal = propose_repair(study, parent, domain)
    except Undefined as missing:
        return outcome | {"reason": str(missing)}
    outcome["reason"] = proposal.objection
    repair = proposal.repair
    if proposal.objection and not force:
        return outcome

    made = make_repair(study, parent, domain)
    source_before, source_after = repair.source_accuracies
    return outcome | {
        "learner": made,
        "method": "few_labels" if repair.labels else "unlabelled",
        "labels": repair.labels,
        "basis": repair.after.basis,
        "images": repair.after.images,
        "before": repair.before.accuracy,
        "after": repair.after.accuracy,
        "gain_low": repair.gain.low,
        "gain_high": repair.gain.high,
        "changed": len(repair.changed),
        "source_before": source_before,
        "source_after": source_after,
        "classes": repair.classes,
    }


def lacking(study: StudyReader, learner: Learner, domain: str) -> ExtendRequest | None:
    """Return the run that measures what a model's estimate and repair still need, if one can."""
    if not can_run(study, learner, [None, domain]):
        return None
    wanted = repair_measurements(study, learner, domain)
    if all(what in learner.files for what in wanted) and not needs_judging(study, domain, ()):
        return None
    return ExtendRequest(study=study.name, learner=(learner.id,), judge=domain, no_circuits=True)


def _is_blank_form(file: Path) -> bool:
    """Return whether a file is empty, or lists images of which none has a class yet."""
    with suppress(CasError):
        return not file.stat().st_size or not read_columns(file, "path", "class")["class"].any()
    return False
