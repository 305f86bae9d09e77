"""`cas rank` and `cas backtest`, and the ranking that `cas add-model` prints."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import click
import pandas as pd
from threadpoolctl import threadpool_limits

from cas_core.api import open_study
from cas_core.audit import held_out_copy_warnings
from cas_core.circuits.drift import Drift
from cas_core.cli.options import (
    comparison_options,
    json_option,
    opened,
    setting_options,
    workspace,
)
from cas_core.cli.output import note, print_json, print_table
from cas_core.errors import CasError
from cas_core.ranking import backtest as backtesting
from cas_core.ranking.backtest import (
    WITHIN_BACKBONE,
    Within,
    interval_note,
    papers_setting,
    score_marks,
    summary,
)
from cas_core.ranking.certainty import certainty_seconds
from cas_core.ranking.choice import starred
from cas_core.ranking.scores import SCORES, cas_name, read_scores
from cas_core.ranking.table import (
    AVERAGED,
    full_ranking,
    over_seeds,
    with_deviation,
)
from cas_core.ranking.variants import have_uneven_heads, heads_warning
from cas_core.runs.circuits import circuits_request, everywhere, sources
from cas_core.runs.runner import with_circuits
from cas_core.settings.measurements import Setting
from cas_core.settings.requests import AddModelRequest
from cas_core.study.learner import Learner
from cas_core.study.pools import Pool, series_of
from cas_core.study.progress import duration_words
from cas_core.study.reader import StudyReader, read_study

_SHOWN = [
    "rank",
    "learner",
    "cas",
    "source_accuracy",
    "source_balanced_accuracy",
    "target_accuracy",
]
_DIAGNOSIS = ["class", "verdict", "drift", "signal_to_noise", "recall"]
_CLASSES_SHOWN = 10
_UNANNOUNCED_SECONDS = 20


@click.command()
@click.argument("study")
@click.option("--target", metavar="DOMAIN", help="Only the fold that holds this domain out.")
@click.option("--by", default="cas", metavar="SCORE", help=f"One of {', '.join(SCORES.ours)}.")
@setting_options
@json_option
def rank(study: str, target: str | None, by: str, as_json: bool, **setting: Any) -> None:
    """Rank a study's models by CAS, pool by pool."""
    by, found = SCORES.named(by), opened(study)
    chosen = found.setting(**setting)
    by = cas_name(chosen.effect) if by == "cas" else by
    pools = found.pools if target is None else found.fold(target).pools
    _state_cost(pools, chosen)
    table = open_study(study, workspace().path).ranking(target, by=by, **setting)
    if as_json:
        print_json(table)
        return
    means = over_seeds(table, found.learners)
    for pool, rows in table.groupby("pool", sort=False):
        _print_pool(str(pool), rows, by)
        _print_seeds(means[means["pool"] == pool])
    if SCORES[by].effect and any(have_uneven_heads(pool.learners) for pool in pools):
        note(f"Warning: {heads_warning(found.learners)}")


def show_added(request: AddModelRequest, as_json: bool) -> None:
    """Print the added models' accuracy and, if their circuits are measured, their ranking.

    JSON always has the ranking. A factory's code may be at hand only now, so its models get all of
    their circuits.
    """
    study = read_study(workspace(), request.study)
    if request.factory:
        study = with_circuits(study, (x for x in _added(study) if x.spec.build.factory), everywhere)
    if as_json:
        study = with_circuits(study, _added(study), sources)
    pools = {pool.name: pool for pool in study.pools if pool.learners[0].record.added}
    table = full_ranking(study, list(pools.values()), study.default_setting, starred(study))
    added = {x.id: x.record.added for pool in pools.values() for x in pool.learners}
    table["assumed"] = [each.assumed if each else () for each in map(added.get, table["learner"])]
    if as_json:
        print_json(table)
        return
    for name, rows in table.groupby("pool", sort=False):
        _print_assumptions(rows)
        if rows["cas"].notna().any():
            _print_pool(str(name), rows, "cas")
        else:
            _print_warnings(rows)
        if len(rows) == 1 and rows["cas"].notna().all():
            drift = Drift(pools[str(name)].learners[0], study.default_setting)
            print_table(
                drift.table[_DIAGNOSIS].head(_CLASSES_SHOWN),
                "Its classes, by drift between sources",
            )
    if circuits_request(study, _added(study), sources):
        note(f"`{shlex.join(['cas', 'rank', study.name])}` measures the circuits, and gives CAS.")


def _added(study: StudyReader) -> list[Learner]:
    return [learner for pool in study.pools for learner in pool.learners if learner.record.added]


def _print_assumptions(rows: pd.DataFrame) -> None:
    """Print how the models were read, once for those that were read alike."""
    for assumed, alike in rows.groupby("assumed", sort=False):
        for row in alike.itertuples():
            known = (
                f"{row.source_accuracy:.1%}" if pd.notna(row.source_accuracy) else "not measured"
            )
            if pd.notna(row.target_accuracy):
                known += f", and {row.target_accuracy:.1%} on {row.target}"
            print(f"{row.learner}: source accuracy {known}")
        print("".join(f"  {sentence}\n" for sentence in assumed))


def _state_cost(pools: Sequence[Pool], setting: Setting) -> None:
    with suppress(CasError):
        seconds = sum(certainty_seconds(pool, setting) for pool in pools)
        if seconds > _UNANNOUNCED_SECONDS:
            note(f"This takes up to about {duration_words(seconds)}. Ctrl-C keeps finished parts.")


def _print_pool(pool: str, rows: pd.DataFrame, by: str) -> None:
    spans = [
        f"{row.best_rank}–{row.worst_rank}"
        if isinstance(row.tied_with, list) and row.tied_with
        else ""
        for row in rows.itertuples()
    ]
    marks = rows["is_model_to_take"].map({True: "★ the model to take", False: ""})
    shown = rows[list(dict.fromkeys([*_SHOWN, by]))]
    if rows["learner"].str.rpartition("-")[0].duplicated().any():  # as in a sweep
        shown.insert(2, "label", rows["label"])
    shown = shown.rename(columns={"source_balanced_accuracy": "balanced"})
    print_table(shown.assign(**{"tied for": spans, "": marks}), f"Pool {pool}")
    if (rows["is_model_to_take"] & (rows["rank"] > 1)).any():
        print("CAS does not choose the model. `cas backtest` shows how well it predicts accuracy.")
    for reason, learners in rows[rows[by].isna()].groupby("reason")["learner"]:
        note(f"{', '.join(learners)}: {reason}")
    _print_warnings(rows)
    print()


def _print_warnings(rows: pd.DataFrame) -> None:
    for warning, learners in rows.explode("warnings").groupby("warnings", sort=False)["learner"]:
        is_general = len(learners) == len(rows) > 1
        note(f"Warning: {'Every model' if is_general else ', '.join(learners)}: {warning}")


def _print_seeds(means: pd.DataFrame) -> None:
    if (means["seeds"] > 1).any():
        numbers = {name: with_deviation(means, name) for name in AVERAGED}
        print_table(means[["learner", "seeds"]].assign(**numbers), "Mean ± deviation over seeds")
        print()


@click.command()
@click.argument("name", metavar="STUDY")
@click.option(
    "--within",
    type=click.Choice(get_args(Within), case_sensitive=False),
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
def backtest(
    name: str, within: Within | None, scores: Path | None, as_json: bool, **setting: Any
) -> None:
    """Compare each score with held-out accuracy: Spearman's ρ, and its first choice's regret."""
    study = opened(name)
    given, ignored = read_scores(study, scores) if scores else (None, [])
    if ignored:
        note(f"Left out, for want of a heading or of numbers: {', '.join(ignored)}.")
    chosen = papers_setting(**setting)
    study = with_circuits(study, (x for pool in study.pools for x in pool.learners), sources)
    with threadpool_limits(1):  # its matrices are small, so threads would only wait for each other
        rows = backtesting.backtest(study.pools, chosen, within, given)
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


def _print_series(rows: pd.DataFrame, within: Within | None) -> None:
    names = {name: name + mark for name, mark in score_marks(rows).items()}

    def show(table: pd.DataFrame, title: str) -> None:
        print_table(table.rename(names).reset_index(names="score", allow_duplicates=True), title)

    repeated = [WITHIN_BACKBONE] if within == "backbone" else []
    title = f"Pools {', '.join(rows['pool'].unique())}"
    show(summary(rows).drop(columns=repeated), f"{title}, by {within}" if within else title)
    legend = "* needs images of the held-out domain"
    if rows["needs_target"].hasnans:
        legend += "; † from your file, so what it has seen is not known"
    print(f"{legend}\n")
    if within:
        return
    for over, column in (("models", "spearman"), ("backbones", "backbones")):
        if len(known := rows.dropna(subset=f"{column}_low")):
            ends = zip(known[f"{column}_low"], known[f"{column}_high"], strict=True)
            spans = known.assign(span=[f"{low:.2f} to {high:.2f}" for low, high in ends])
            table = spans.groupby(["score", "target"], sort=False)["span"].first()
            show(table.unstack(sort=False), f"95 % interval of ρ, over {over}")
            print()
    print(f"{interval_note(rows)}\n")
