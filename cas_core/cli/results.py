"""The commands that read a study."""

from typing import Any

import click
import pandas as pd

from cas_core.api import open_study
from cas_core.cli.options import json_option, setting_options, workspace, workspace_option
from cas_core.cli.output import note, print_json, print_table
from cas_core.study.seeds import AVERAGED, with_deviation

_SHOWN = ["rank", "learner", "cas", "source_accuracy", "target_accuracy"]


@click.command()
@click.argument("study")
@click.option("--target", metavar="DOMAIN", help="Only the fold that holds this domain out.")
@setting_options
@json_option
@workspace_option
def rank(study: str, target: str | None, as_json: bool, **setting: Any) -> None:
    """Rank a study's learners by CAS, pool by pool."""
    opened = open_study(study, workspace().path)
    table = opened.ranking(target, **setting)
    if as_json:
        print_json(table)
        return
    means = opened.over_seeds(target, **setting)
    for pool, rows in table.groupby("pool", sort=False):
        print_table(rows[_SHOWN], f"Pool {pool}")
        for reason, learners in rows[rows["cas"].isna()].groupby("reason")["learner"]:
            note(f"{', '.join(learners)}: {reason}")
        print()
        _print_seeds(means[means["pool"] == pool])


def _print_seeds(means: pd.DataFrame) -> None:
    if (means["seeds"] > 1).any():
        numbers = {name: with_deviation(means, name) for name in AVERAGED}
        print_table(means[["learner", "seeds"]].assign(**numbers), "Mean ± deviation over seeds")
        print()


@click.command()
@click.argument("study")
@click.argument("learner")
@click.argument("first", metavar="DOMAIN")
@click.argument("second", metavar="DOMAIN")
@setting_options
@json_option
@workspace_option
def matrix(
    study: str, learner: str, first: str, second: str, as_json: bool, **setting: Any
) -> None:
    """Print S: each class's circuit in one domain (rows) against each in another (columns)."""
    table = open_study(study, workspace().path).matrix(learner, first, second, **setting)
    reason = table.attrs["reason"]
    if as_json:
        print_json({"classes": table.index, "matrix": table.to_numpy(), "reason": reason})
        return
    corner = pd.Series(table.index, table.index, name=f"{table.index.name} \\ {table.columns.name}")
    print_table(pd.concat([corner, table], axis=1))
    for remark in filter(None, (reason, table.attrs["diagnosis"])):
        note(remark)
