"""What `cas assess` prints."""

import shlex

from cas_core.cli.options import workspace
from cas_core.cli.output import note, print_json, print_table
from cas_core.report.advice import assessed
from cas_core.report.sentences import gaps_of, sureness, verdict, why_no_failures
from cas_core.report.summary import Summary
from cas_core.settings.requests import AssessRequest
from cas_core.study.reader import read_study

_CLASSES_SHOWN = 20


def show_assessment(request: AssessRequest, as_json: bool) -> None:
    study = read_study(workspace(), request.study)
    named = study.learner(request.learner) if request.learner else None
    summary = Summary(study, request.domain, named=named)
    found = assessed(summary)
    if as_json:
        print_json(found)
    else:
        _print_summary(summary)
        shown = found["scores"].drop(columns="reason").dropna(axis=1, how="all")
        print_table(shown, f"\nScores on {request.domain}")
        counts = found["predictions"]["predicted"].value_counts().reset_index(name="images")
        print_table(counts, f"\nPredictions of {found['learner']}; --json lists them by image")
        if found["drift"] is not None:
            basis = "class" if found["labelled"] else "predicted class"
            sampled = found["drift"].rename(columns={"images": "images sampled"})
            print_table(sampled, f"\nIts drift from the sources, by {basis}")
        for warning in summary.warnings:
            note(f"Warning: {warning}")
    for gap in gaps_of(summary):
        note(gap.text.striptags() + (f" Run `{gap.run.command()}`." if gap.run else ""))


def _print_summary(summary: Summary) -> None:
    print(verdict(summary).striptags())
    print(sureness(summary).striptags())
    if summary.reason:
        return
    if not summary.weaknesses:
        print(why_no_failures(summary).striptags())
        return
    classes = summary.class_report.classes.sort_values("recall").head(_CLASSES_SHOWN)
    classes = classes.assign(images=classes["images"].round().astype(int))
    print_table(classes, f"\nThe weakest classes, {summary.basis}")
    if not summary.learner.record.repaired:
        words = ["cas", "repair", summary.study.name, str(summary.domain)]
        print(f"To repair it: {shlex.join([*words, '--learner', summary.learner.id])}")
