"""The commands that read a study."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
import pandas as pd

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.models.certainty import certainty_seconds
from cas_core.analysis.models.heads import have_uneven_heads, heads_warning
from cas_core.analysis.models.scores import SCORES, cas_name
from cas_core.analysis.models.seeds import AVERAGED, over_seeds, with_deviation
from cas_core.analysis.models.standings import standings, starred, with_copies
from cas_core.api import open_study
from cas_core.cli.options import json_option, opened, setting_options, workspace, workspace_option
from cas_core.cli.output import note, print_json, print_table
from cas_core.errors import CasError
from cas_core.jobs.execution.estimate import duration_words
from cas_core.spec.measure import Setting
from cas_core.spec.names import UNITS
from cas_core.spec.requests.adding import AddModelRequest
from cas_core.study.pools import Pool
from cas_core.study.reader import read_study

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
@workspace_option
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
    """The added models' ranking. A model that is alone in its pool gets a diagnosis."""
    study = read_study(workspace(), request.study)
    pools = {pool.name: pool for pool in study.pools if pool.learners[0].record.added}
    table = starred(standings(list(pools.values()), study.default_setting), study)
    table = with_copies(table, study)
    added = {x.id: x.record.added for pool in pools.values() for x in pool.learners}
    table["assumed"] = [each.assumed if each else () for each in map(added.get, table["learner"])]
    if as_json:
        print_json(table)
        return
    for name, rows in table.groupby("pool", sort=False):
        _print_assumptions(rows)
        _print_pool(str(name), rows, "cas")
        if len(rows) == 1 and rows["cas"].notna().all():
            drift = Drift(pools[str(name)].learners[0], study.default_setting)
            print_table(
                drift.classes[_DIAGNOSIS].head(_CLASSES_SHOWN),
                "Its classes, by drift between sources",
            )


def _print_assumptions(rows: pd.DataFrame) -> None:
    """Once for the models that were read alike."""
    for assumed, alike in rows.groupby("assumed", sort=False):
        for learner, accuracy in zip(alike["learner"], alike["source_accuracy"], strict=True):
            known = f"{accuracy:.1%}" if pd.notna(accuracy) else "not measured"
            print(f"{learner}: source accuracy {known}")
        print("".join(f"  {sentence}\n" for sentence in assumed))


def _state_cost(pools: Sequence[Pool], setting: Setting) -> None:
    with suppress(CasError):
        if (
            seconds := sum(certainty_seconds(pool, setting) for pool in pools)
        ) > _UNANNOUNCED_SECONDS:
            note(f"This takes up to about {duration_words(seconds)}. Ctrl-C keeps finished parts.")


def _print_pool(pool: str, rows: pd.DataFrame, by: str) -> None:
    spans = [
        f"{row.best_rank}–{row.worst_rank}"
        if isinstance(row.tied_with, list) and row.tied_with
        else ""
        for row in rows.itertuples()
    ]
    marks = rows["is_recommended"].map({True: "recommended", False: ""})
    marks = marks.mask(rows["is_model_to_take"], "★ recommended: the model to take")
    shown = rows[list(dict.fromkeys([*_SHOWN, by]))]
    if rows["learner"].str.rpartition("-")[0].duplicated().any():  # as in a sweep
        shown.insert(2, "label", rows["label"])
    shown = shown.rename(columns={"source_balanced_accuracy": "balanced"})
    print_table(shown.assign(**{"tied for": spans, "": marks}), f"Pool {pool}")
    if (rows["is_recommended"] & (rows["rank"] > 1)).any():
        print("CAS and the recommended score disagree. `cas backtest` shows which did better.")
    for reason, learners in rows[rows[by].isna()].groupby("reason")["learner"]:
        note(f"{', '.join(learners)}: {reason}")
    for warning, learners in rows.explode("warnings").groupby("warnings", sort=False)["learner"]:
        is_general = len(learners) == len(rows) > 1
        note(f"Warning: {'Every model' if is_general else ', '.join(learners)}: {warning}")
    print()


def _print_seeds(means: pd.DataFrame) -> None:
    if (means["seeds"] > 1).any():
        numbers = {name: with_deviation(means, name) for name in AVERAGED}
        print_table(means[["learner", "seeds"]].assign(**numbers), "Mean ± deviation over seeds")
        print()


@click.command()
@click.argument("study")
@click.argument("learner")
@click.argument("first", metavar="[DOMAIN", required=False)
@click.argument("second", metavar="DOMAIN]", required=False)
@click.option("--units", default="adapter", metavar="|".join(UNITS), help="Default: adapter.")
@setting_options
@json_option
@workspace_option
def matrix(
    study: str, learner: str, first: str | None, second: str | None, as_json: bool, **setting: Any
) -> None:
    """Print S: each class's circuit in one domain (rows) against each in another (columns).

    With no domains, it is the mean over all pairs of sources, which the Drift page opens on.
    """
    table = open_study(opened(study).name, workspace().path).matrix(
        learner, first, second, **setting
    )
    if as_json:
        print_json({"classes": table.index, "matrix": table.to_numpy(), **table.attrs})
        return
    corner = pd.Series(table.index, table.index, name=f"{table.index.name} \\ {table.columns.name}")
    print_table(pd.concat([corner, table], axis=1))
    for remark in filter(None, table.attrs.values()):
        note(remark)
