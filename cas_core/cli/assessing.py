"""What `cas assess` prints."""

import shlex

from cas_core.analysis.models.advice import assessed
from cas_core.analysis.models.briefing import Briefing
from cas_core.cli.options import workspace
from cas_core.cli.output import note, print_json, print_table
from cas_core.report import advice
from cas_core.report.gaps import gaps_of
from cas_core.spec.requests.assessing import AssessRequest
from cas_core.study.reader import read_study

_CLASSES_SHOWN = 20


def show_assessment(request: AssessRequest, as_json: bool) -> None:
    study = read_study(workspace(), request.study)
    named = study.learner(request.learner) if request.learner else None
    briefing = Briefing(study, request.domain, named=named)
    found = assessed(briefing)
    if as_json:
        print_json(found)
    else:
        _print_briefing(briefing)
        shown = found["scores"].drop(columns="reason").dropna(axis=1, how="all")
        print_table(shown, f"\nScores on {request.domain}")
        counts = found["predictions"]["predicted"].value_counts().reset_index(name="images")
        print_table(counts, f"\nPredictions of {found['learner']}; --json lists them by image")
        if found["drift"] is not None:
            basis = "class" if found["labelled"] else "predicted class"
            sampled = found["drift"].rename(columns={"images": "images sampled"})
            print_table(sampled, f"\nIts drift from the sources, by {basis}")
        for warning in briefing.warnings:
            note(f"Warning: {warning}")
    for gap in gaps_of(briefing):
        note(gap.text.striptags() + (f" Run `{gap.run.command()}`." if gap.run else ""))


def _print_briefing(briefing: Briefing) -> None:
    print(advice.verdict(briefing).striptags())
    print(advice.sureness(briefing).striptags())
    if briefing.reason:
        return
    if not briefing.weaknesses:
        print(advice.why_no_failures(briefing).striptags())
        return
    classes = briefing.outlook.classes.sort_values("recall").head(_CLASSES_SHOWN)
    classes = classes.assign(images=classes["images"].round().astype(int))
    print_table(classes, f"\nThe weakest classes, {briefing.basis}")
    if not briefing.learner.record.repaired:
        words = ["cas", "repair", briefing.study.name, str(briefing.domain)]
        print(f"To repair it: {shlex.join([*words, '--learner', briefing.learner.id])}")
