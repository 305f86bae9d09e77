"""`cas repair`."""

import shlex
from pathlib import Path
from typing import Any

import click

from cas_core.audit import copy_warnings
from cas_core.cli.options import json_option, opened, workspace_option
from cas_core.cli.output import note, print_json, print_table
from cas_core.cli.running import run_here
from cas_core.runs.repairing import repair_model

_EVIDENCE = {
    "measured": "measured on {images:,} labelled images that the repair did not use",
    "estimated": "estimated by the opinion that the repair was fitted to, which flatters it",
}


@click.command()
@click.argument("name", metavar="STUDY")
@click.argument("domain")
@click.option("--learner", metavar="MODEL", help="Default: the model to take for this domain.")
@click.option(
    "--labels",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV file with the columns path and class. The study keeps these labels.",
)
@click.option(
    "--random-sample",
    is_flag=True,
    help="The images in --labels were drawn at random, so their labels may measure accuracy.",
)
@click.option("--no-circuits", is_flag=True, help="Do not measure the new model's circuits.")
@json_option
@workspace_option
def repair(name: str, domain: str, as_json: bool, **options: Any) -> None:
    """Make a new model from an old one and a held-out or assessed domain. Nothing is retrained."""
    study = opened(name)
    found = repair_model(study, domain, run_here, **options)
    for warning in copy_warnings(study, study.learner(found["from"]), found["domain"]):
        note(f"Warning: {warning}")
    if as_json:
        print_json(found)
        return
    if found["learner"] is None:
        print(f"{found['from']} was not repaired. {found['reason']}")
        return
    how = f"with {found['labels']:,} labelled" if found["labels"] else "with no label"
    print(f"Made {found['learner']} from {found['from']}, {how} of {found['domain']}'s images.")
    if found["basis"]:
        evidence = _EVIDENCE[found["basis"]].format(**found)
        print(f"Accuracy goes from {found['before']:.1%} to {found['after']:.1%}, {evidence}.")
        print_table(found["classes"], "Recall")
    else:
        note(found["reason"])
    export = shlex.join(
        ["cas", "export-model", study.name, found["learner"], "-o", "model.safetensors"]
    )
    note(f"Export it with `{export}`.")
