"""What `cas assess` takes beyond its request, and what it prints."""

from pathlib import Path
from typing import Any

import click

from cas_core.cli.options import field_options, given, typed_factory, workspace
from cas_core.cli.output import note, print_json, print_table
from cas_core.estimates.history import change_sentence, history_of
from cas_core.report.advice import assessment, assessment_summary
from cas_core.report.sentences import next_steps, other_classes, sureness, verdict
from cas_core.report.summary import Summary
from cas_core.runs.assessing import ADDING_FIELDS, assessment_requests
from cas_core.settings.requests import AddModelRequest, AssessRequest, Request
from cas_core.study.reader import read_study

_CLASSES_SHOWN = 20


def model_options() -> list[click.Parameter]:
    """Return `--model`, and the flags of `cas add-model` that say how to read it."""
    model = click.Option(
        ["--model"],
        metavar="CHECKPOINT",
        help="Add this model first, and report on it. With --data, this starts the study.",
    )
    return [model, *field_options(AddModelRequest, ADDING_FIELDS)]


def requests_to_assess(flags: dict[str, Any], config: Path | None) -> list[Request]:
    """Return the requests that the flags of `cas assess` stand for."""
    factory = typed_factory() if flags["model"] else None
    return assessment_requests(given(flags | {"factory": factory}), config)


def show_assessment(request: AssessRequest, as_json: bool) -> int:
    """Print a folder's assessment, and return the exit status that its limits give."""
    summary = assessment_summary(read_study(workspace(), request.study), request)
    found = assessment(summary, request)
    if as_json:
        print_json(found)
    else:
        _print_summary(summary)
        if len(found["scores"]) > 1:
            scores = found["scores"].drop(columns="reason").dropna(axis=1, how="all")
            print_table(scores, f"\nAll models on {request.domain}")
        _print_next_steps(summary)
        for warning in summary.warnings:
            note(f"Warning: {warning}")
    if found["gate"] is None:
        return 0
    note(found["gate"]["reason"])
    return int(found["gate"]["status"])


def _print_summary(summary: Summary) -> None:
    print(verdict(summary).striptags())
    print(sureness(summary).striptags())
    history = history_of(summary.study, summary.learner)
    if len(history) > 1:
        print(change_sentence(*history[-2:]).striptags())
    if summary.reason:
        return
    classes = summary.report.classes.dropna(subset="recall").sort_values("recall")
    classes = classes.assign(images=classes["images"].round().astype(int))
    print_table(classes.head(_CLASSES_SHOWN), "\nClasses, the weakest first")
    print(other_classes(summary).striptags())


def _print_next_steps(summary: Summary) -> None:
    steps = next_steps(summary)
    if steps:
        print("\nWhat to do next:")
    for number, step in enumerate(steps, 1):
        print(f"{number}. {step.text.striptags()}")
        if step.command:
            print(f"   {step.command}")
