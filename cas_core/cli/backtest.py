"""`cas backtest`."""

from typing import Any, get_args

import click

from cas_core.analysis.models import backtest as backtesting
from cas_core.analysis.models.scores import SCORES
from cas_core.cli.options import (
    comparison_options,
    json_option,
    opened,
    workspace_option,
)
from cas_core.cli.output import note, print_json, print_table
from cas_core.study.pools import series_of


@click.command()
@click.argument("name", metavar="STUDY")
@click.option(
    "--within",
    type=click.Choice(get_args(backtesting.Within), case_sensitive=False),
    help="Compare only learners that share it.",
)
@comparison_options
@json_option
@workspace_option
def backtest(name: str, within: backtesting.Within | None, as_json: bool, **setting: Any) -> None:
    """Hold each score against held-out accuracy: Spearman's ρ, and its first choice's regret."""
    study = opened(name)
    rows = backtesting.backtest(study.pools, study.setting(**setting), within)
    if as_json:
        print_json(rows)
        return
    for pools in series_of(study.pools):
        like = rows[rows["pool"].isin([pool.name for pool in pools])]
        if like["spearman"].notna().any():
            table = backtesting.summary(like).rename(lambda s: s + " *" * SCORES[s].needs_target)
            title = f"Pools {', '.join(like['pool'].unique())}"
            print_table(table.reset_index(names="score", allow_duplicates=True), title)
            print("* needs images of the held-out domain\n")
    for reason, scores in rows.groupby("reason", sort=False)["score"]:
        note(f"No ρ in some pools for {', '.join(scores.unique())}: {reason}")
