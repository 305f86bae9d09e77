"""`cas explain` and `cas matrix`."""

from typing import Any

import click
import pandas as pd

from cas_core.api import open_study
from cas_core.circuits.concepts import explained_in
from cas_core.circuits.explanation import (
    explanation_record,
    fall_sentences,
    knock_out_sentence,
    story_sentence,
)
from cas_core.cli.options import json_option, opened, setting_options, workspace
from cas_core.cli.output import note, print_json, print_table
from cas_core.ranking.choice import explained


@click.command()
@click.argument("name", metavar="STUDY")
@click.argument("cls", metavar="CLASS")
@click.option("--domain", required=True, help="A held-out or assessed domain.")
@click.option("--learner", metavar="MODEL", help="Default: the model to take for this domain.")
@click.option(
    "--units",
    metavar="concepts|backbone",
    help="Default: concepts, which are learned on first use. `backbone` gives channels.",
)
@json_option
def explain(
    name: str, cls: str, domain: str, learner: str | None, units: str | None, as_json: bool
) -> None:
    """Say which concepts a class loses and gains on a new domain, and test that."""
    found, remark = explained_in(explained(opened(name), cls, domain, learner), units)
    if remark:
        note(remark)
    if as_json:
        print_json(explanation_record(found))
        return
    print(f"{found.learner.id}: {story_sentence(found).striptags()}")
    if found.falls:
        print(fall_sentences(found).striptags())
        print_table(found.units[["unit", "caption", "share", "change", "speaks_for", "shortcut"]])
        print(knock_out_sentence(found).striptags())


@click.command()
@click.argument("study")
@click.argument("learner")
@click.argument("first", metavar="[DOMAIN", required=False)
@click.argument("second", metavar="DOMAIN]", required=False)
@click.option("--kind", default="similarity", metavar="similarity|response", help="S or R.")
@click.option(
    "--units",
    default="adapter",
    metavar="adapter|backbone|concepts",
    help="Default: for S the adapters', and for R the concepts once they are learned.",
)
@setting_options
@json_option
def matrix(
    study: str, learner: str, first: str | None, second: str | None, as_json: bool, **setting: Any
) -> None:
    """Print S: each class's circuit in one domain (rows) against each in another (columns).

    With --kind response, print R: how far each class's images in the second domain set off each
    class's circuit in the first. With no domains, either is the mean over all pairs of sources.
    """
    table = open_study(opened(study).name, workspace().path).matrix(
        learner, first, second, **setting
    )
    if as_json:
        print_json({"classes": table.index, "matrix": table.to_numpy(), **table.attrs})
        return
    corner = pd.Series(table.index, table.index, name=f"{table.index.name} \\ {table.columns.name}")
    print_table(pd.concat([corner, table], axis=1))
    if "k" in table.attrs:
        note("Units: {units}, {k} a circuit. The classes are {basis}.".format_map(table.attrs))
    for remark in filter(None, [table.attrs["reason"], table.attrs["diagnosis"]]):
        note(remark)
