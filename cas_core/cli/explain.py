"""`cas explain`."""

import click

from cas_core.cli.options import json_option, opened, workspace_option
from cas_core.cli.output import note, print_json, print_table
from cas_core.jobs.explaining import explained, record_of
from cas_core.report import explanation_text

_UNITS_SHOWN = 12
_COLUMNS = ["unit", "share", "change", "speaks_for", "caption"]


@click.command()
@click.argument("name", metavar="STUDY")
@click.argument("cls", metavar="CLASS")
@click.option("--domain", required=True, help="A held-out or assessed domain.")
@click.option("--learner", metavar="MODEL", help="Default: the model to take for this domain.")
@json_option
@workspace_option
def explain(name: str, cls: str, domain: str, learner: str | None, as_json: bool) -> None:
    """Name the units that carry a class's fall on a new domain, and test them by restoring them."""
    study = opened(name)
    found = explained(study, cls, domain, learner)
    if as_json:
        print_json(record_of(study, found))
        return
    print(f"{found.learner.id}: {explanation_text.finding(found).striptags()}")
    if found.verdict == "no fall":
        return
    for sentence in (explanation_text.changes, explanation_text.restoring):
        print(sentence(found).striptags())
    units = record_of(study, found)["units"]
    marked = units["caption"] + units["automatic"].map({True: " *", False: ""})
    shown = units.assign(caption=marked)[_COLUMNS][:_UNITS_SHOWN]
    print_table(shown, f"The first {len(shown)} of {len(units)} units (* automatic caption)")
    note(explanation_text.caveat(found).striptags())
