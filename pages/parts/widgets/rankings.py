"""The ranking of the chosen pool, and what pages say about it."""

from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from cas_core.analysis.models.ranking import ranking
from cas_core.analysis.models.standings import standings, with_recommendation
from cas_core.errors import CasError
from cas_core.figures.ranking import ranking_bars
from cas_core.report.advice import chosen_on
from cas_core.report.markup import Markup, counted, listed, markup
from cas_core.study.labels import learner_labels
from cas_core.study.learner import Learner
from cas_core.study.statistics import learner_replicates
from pages.parts.shell.advised import ranking_briefing, starred_id
from pages.parts.shell.links import change
from pages.parts.shell.progress import tracked
from pages.parts.shell.selection import Selection
from pages.parts.widgets.charts import chart


def ranked(chosen: Selection) -> pd.DataFrame:
    """The pool's ranking with a `label` for each learner, computed behind the progress bar."""
    learners = chosen.pool.learners
    align(chosen, learners)
    rows = with_recommendation(ranking([chosen.pool], chosen.setting), chosen.pool)
    rows = rows.assign(is_model_to_take=rows["learner"] == starred_id(chosen))
    return rows.assign(label=rows["learner"].map(learner_labels(learners)))


def qualified(chosen: Selection) -> pd.DataFrame:
    """As `ranked`, with intervals and ties, which take several times as long."""
    for learner in tracked(chosen.pool.learners, "Finding ties"):
        with suppress(CasError):
            learner_replicates(learner, chosen.setting)
    return standings([chosen.pool], chosen.setting)


def align(chosen: Selection, learners: Sequence[Learner]) -> None:
    """Compute the learners' CAS behind the progress bar, so that later calls find it ready."""
    for learner in tracked(learners, "Ranking", len(chosen.learner.source_pairs)):
        with suppress(CasError):  # whoever asks for it gets the reason
            learner.alignment(chosen.setting)


def tie_sentence(rows: pd.DataFrame) -> Markup:
    """Whether the first of `qualified` rows, of which some have an interval, is clearly first."""
    best = rows.dropna(subset="cas_low").iloc[0]
    rivals = rows.loc[rows["learner"].isin(best["tied_with"]), "label"]
    if rivals.empty:
        return markup(
            "<b>{}</b> is first by more than chance: none is [[tied]] with it.", best["label"]
        )
    return markup("<b>{}</b> is [[tied]] for first with {}.", best["label"], listed(rivals))


def recommendation(chosen: Selection, rows: pd.DataFrame) -> Markup:
    """The model to take, which may lie in another pool, and whether CAS agrees."""
    briefing, taken = ranking_briefing(chosen), starred_id(chosen)
    if taken is None:
        return Markup()
    ground = chosen_on(briefing)
    if rows.loc[rows["learner"] == taken, "rank"].eq(1).any():
        return markup("It is the [[model to take]] too, {}.", ground)
    elsewhere = taken not in {each.id for each in chosen.pool.learners}
    words = "The advice disagrees: {}, the [[model to take]] is <b>{}</b>{}."
    return markup(words, ground, briefing.labels[taken], ", in another pool" * elsewhere)


def ranking_chart(chosen: Selection, rows: pd.DataFrame, height: int = 380) -> None:
    """Bars of the best learners. A click on one chooses it."""
    figure = ranking_bars(rows, chosen.learner.id, most=height // 30)
    chart(figure, "ranking", lambda click: change(chosen, learner=click.custom), height)


def leader(rows: pd.DataFrame) -> Markup:
    """Who comes first among `rows`, of which at least one has a CAS. It has no full stop."""
    scored = rows.dropna(subset="cas")
    best = scored.iloc[0]
    if len(scored) == 1:
        template = "<b>{}</b>, with a [[CAS]] of {:.3f}, is the only [[learner]] ranked here"
        return markup(template, best["label"], best["cas"])
    level = int((scored["cas"] == best["cas"]).sum()) - 1
    return markup(
        "<b>{}</b> ranks first of {} [[learner|learners]], with a [[CAS]] of {:.3f}{}",
        best["label"],
        len(scored),
        best["cas"],
        f", level with {counted(level, 'other')}" if level else "",
    )


def held_out_check(rows: pd.DataFrame) -> Markup:
    """How the first choice did on the held-out domain, well or badly."""
    scored = rows.dropna(subset="cas")
    first = scored.iloc[0]
    if pd.isna(first["target_accuracy"]):
        return markup("There is no [[held-out]] accuracy to check this order against.")
    best = scored.loc[scored["target_accuracy"].idxmax()]
    template = "<b>{}</b> is {:.1%} accurate on [[held-out]] {}"
    opening = markup(template, *first[["label", "target_accuracy", "target"]])
    if len(scored) == 1:
        return markup("{}.", opening)
    if best["target_accuracy"] == first["target_accuracy"]:
        return markup("{}, and none of the others does better.", opening)
    template = "{}; <b>{}</b>, ranked {}, does better with {:.1%}."
    return markup(template, opening, best["label"], best["rank"], best["target_accuracy"])


def why_unranked(rows: pd.DataFrame) -> str:
    """The commonest reason why no learner has a CAS."""
    return f"No learner has a CAS. {rows['reason'].mode().iloc[0]}"
