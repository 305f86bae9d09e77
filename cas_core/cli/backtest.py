"""`cas backtest`."""

from pathlib import Path
from typing import Any, get_args

import click
import pandas as pd
from threadpoolctl import threadpool_limits

from cas_core.analysis.audit.copies import held_out_copy_warnings
from cas_core.analysis.models import backtest as backtesting
from cas_core.analysis.models.given_scores import read_scores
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
    help="Compare only models that share it.",
)
@click.option(
    "--scores",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="A CSV with the column `learner`, and a column for each further score. Higher is better.",
)
@comparison_options
@json_option
@workspace_option
def backtest(
    name: str, within: backtesting.Within | None, scores: Path | None, as_json: bool, **setting: Any
) -> None:
    """Compare each score with held-out accuracy: Spearman's ρ, and its first choice's regret."""
    study = opened(name)
    given, ignored = read_scores(study, scores) if scores else (None, [])
    if ignored:
        note(f"Left out, for want of a heading or of numbers: {', '.join(ignored)}.")
    with threadpool_limits(1):  # its matrices are small, so threads would only wait for each other
        rows = backtesting.backtest(study.pools, study.setting(**setting), within, given)
    for warning in held_out_copy_warnings(study, study.learners):
        note(f"Warning: {warning}")
    if as_json:
        print_json(rows)
        return
    for pools in series_of(study.pools):
        like = rows[rows["pool"].isin([pool.name for pool in pools])]
        if like["spearman"].notna().any():
            _print_series(like, within)
    for column, opening in (("reason", "No ρ in some pools"), ("left_out", "Models are left out")):
        for cause, names in rows.groupby(column, sort=False)["score"]:
            note(f"{opening} for {', '.join(names.unique())}: {cause}")


def _print_series(rows: pd.DataFrame, within: backtesting.Within | None) -> None:
    names = {name: name + mark for name, mark in backtesting.score_marks(rows).items()}

    def show(table: pd.DataFrame, title: str) -> None:
        print_table(table.rename(names).reset_index(names="score", allow_duplicates=True), title)

    repeated = [backtesting.WITHIN_BACKBONE] * (within == "backbone")
    title = f"Pools {', '.join(rows['pool'].unique())}{f', by {within}' * bool(within)}"
    show(backtesting.summary(rows).drop(columns=repeated), title)
    unknown = "; † from your file, so what it has seen is not known"
    print(f"* needs images of the held-out domain{unknown * rows['needs_target'].hasnans}\n")
    if within:
        return
    for over, column in (("models", "spearman"), ("backbones", "backbones")):
        if len(known := rows.dropna(subset=f"{column}_low")):
            ends = zip(known[f"{column}_low"], known[f"{column}_high"], strict=True)
            spans = known.assign(span=[f"{low:.2f} to {high:.2f}" for low, high in ends])
            table = spans.groupby(["score", "target"], sort=False)["span"].first()
            show(table.unstack(sort=False), f"95 % interval of ρ, over {over}")
            print()
    print(f"{backtesting.interval_note(rows)}\n")
