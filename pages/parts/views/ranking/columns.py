"""What stands beside CAS on the Ranking page: other scores, and accuracy on the chosen domain."""

from collections.abc import Iterable

import pandas as pd

from cas_core.analysis.models.domain_choice import accuracies_on
from cas_core.analysis.models.scores import SCORES, Scoring, score_names, scored
from pages.parts.shell.selection import Selection
from pages.parts.widgets.scores import LEADING

ACCURACY = "domain_accuracy"


def with_leading_scores(chosen: Selection, rows: pd.DataFrame) -> pd.DataFrame:
    names = [name for name in score_names(chosen.pool.learners) if name in LEADING]
    return with_scores(chosen, rows, [name for name in names if name not in rows])


def with_scores(chosen: Selection, rows: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    scoring = Scoring(chosen.pool.learners, chosen.setting, chosen.pool.target)
    return rows.assign(**{x: rows["learner"].map(scored(scoring, x)["value"]) for x in names})


def labelled(rows: pd.DataFrame, names: Iterable[str]) -> dict[str, str]:
    """The labels of the scores that some row has."""
    return {x: SCORES[x].marked for x in names if x in rows and rows[x].notna().any()}


def with_accuracy(chosen: Selection, rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The column `ACCURACY` and its title: on the chosen domain, else on the held-out one, else
    on the sources. Where labels are lacking it is an estimate, and the title says so."""
    domain, column, title = chosen.domain, rows["source_accuracy"], "Source accuracy"
    if held_out := rows["target_accuracy"].notna().any():
        column, title = rows["target_accuracy"], f"Accuracy on {chosen.fold.target}"
    if domain and not (held_out and domain == chosen.fold.target):
        values, is_estimated = accuracies_on(chosen.study, chosen.pool, domain)
        if values.notna().any():
            kind = "Estimated accuracy" if is_estimated else "Accuracy"
            column, title = rows["learner"].map(values), f"{kind} on {domain}"
    return rows.assign(**{ACCURACY: column}), title
