"""`cas label` and `cas repair`."""

import shlex
from pathlib import Path
from typing import Any

import click

from cas_core.audit import copy_warnings
from cas_core.cli.options import json_option, opened
from cas_core.cli.output import note, print_json, print_table
from cas_core.cli.running import run_here
from cas_core.display.text import counted
from cas_core.errors import CasError
from cas_core.report.sentences import sureness, verdict
from cas_core.report.summary import Summary
from cas_core.runs.repairing import draw_for_labelling, keep_labels, repair_model
from cas_core.study.domains import named_domain
from cas_core.study.reader import StudyReader, read_study

_LABEL_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_learner_option = click.option(
    "--learner", metavar="MODEL", help="Default: the model to take for this domain."
)


@click.command()
@click.argument("name", metavar="STUDY")
@click.argument("domain")
@click.argument("file", required=False, type=_LABEL_FILE)
@click.option("--draw", type=click.IntRange(2), metavar="N", help="Draw N images to label.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The new CSV file that lists the drawn images.",
)
@_learner_option
@json_option
def label(
    name: str,
    domain: str,
    file: Path | None,
    draw: int | None,
    output: Path | None,
    learner: str | None,
    as_json: bool,
) -> None:
    """Draw a sample of a domain's images to label, or keep the labels in FILE.

    FILE has the columns path and class. The class `unknown` means none of the model's. Once a
    drawn sample is labelled, the accuracy is measured.
    """
    study = opened(name)
    if draw and output and not file:
        rows = draw_for_labelling(study, domain, draw, learner, output)
        if as_json:
            print_json(rows)
        keeping = shlex.join(["cas", "label", study.name, domain, str(output)])
        note(f"Wrote {counted(len(rows), 'image')}. Fill in every class, and run `{keeping}`.")
    elif file and not (draw or output):
        _keep(study, domain, file, learner, as_json)
    else:
        raise CasError("Give either a FILE of labels, or --draw N with -o FILE.")


def _keep(study: StudyReader, domain: str, file: Path, learner: str | None, as_json: bool) -> None:
    kept = keep_labels(study, domain, file, learner)
    if as_json:
        print_json(kept)
    for line in kept["replaced"]:
        note(f"Changed: {line}")
    note(f"Kept {counted(kept['labels'], 'label')}.")
    if kept["pending"]:
        note(
            f"The drawn sample measures once its last {counted(kept['pending'], 'image')} have one."
        )
    if not as_json:
        study = read_study(study.workspace, study.name)
        named = study.learner(learner) if learner else None
        summary = Summary(study, named_domain(study, domain), named=named)
        print(verdict(summary).striptags(), sureness(summary).striptags(), sep="\n")


@click.command()
@click.argument("name", metavar="STUDY")
@click.argument("domain")
@_learner_option
@click.option("--labels", type=_LABEL_FILE, help="Keep these labels first, as `cas label` does.")
@click.option(
    "--random-sample",
    is_flag=True,
    help="The images in --labels were drawn at random, so their labels may measure accuracy.",
)
@click.option("--force", is_flag=True, help="Make a repair that would be declined.")
@json_option
def repair(name: str, domain: str, as_json: bool, **options: Any) -> None:
    """Make a new model from an old one and a held-out or assessed domain. Nothing is retrained."""
    study = opened(name)
    found = repair_model(study, domain, run_here, **options)
    copies = copy_warnings(study, study.learner(found["from"]), found["domain"])
    for warning in (*found["warnings"], *copies):
        note(f"Warning: {warning}")
    if as_json:
        print_json(found)
    elif found["learner"] is None:
        print(f"{found['from']} was not repaired. {found['reason']}")
    else:
        _print_repair(found)
        export = ["cas", "export-model", study.name, found["learner"], "-o", "model.onnx"]
        note(f"Export it with `{shlex.join(export)}`.")


def _print_repair(found: dict[str, Any]) -> None:
    taught = counted(found["labels"], "label") if found["labels"] else "no label"
    print(f"Made {found['learner']} from {found['from']}, with {taught} of {found['domain']}.")
    if found["reason"]:
        print(f"It was forced. {found['reason']}")
    print(f"It changes {counted(found['changed'], 'answer')}.")
    gain = f"{100 * found['gain_low']:+.0f} to {100 * found['gain_high']:+.0f} points"
    if found["basis"] == "measured":
        change = f"from {found['before']:.1%} to {found['after']:.1%}"
        print(
            f"Accuracy goes {change} ({gain}), cross-fitted on {counted(found['images'], 'label')}."
        )
    elif found["gain_low"] >= -1:
        print(f"The gain is estimated at {gain}. `cas label` would measure it.")
    print(
        f"On the sources it goes from {found['source_before']:.1%} to {found['source_after']:.1%}."
    )
    images = found["classes"]["images"].round().astype(int)
    print_table(found["classes"].assign(images=images), "Recall")
