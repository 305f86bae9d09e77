"""The parts of the Ranking page. It opens on the model to take, and never crowns CAS's first."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pandas as pd
import streamlit as st

from cas_core.attention.columns import Column, can_draw, rival_of, twin_columns
from cas_core.attention.grid import GRID_STYLE, OPACITY, grid_html, legend_html, sheet_blocks
from cas_core.attention.maps import map_sheet, shared_attention
from cas_core.circuits.similarity import source_alignment
from cas_core.display.glossary import TERMS
from cas_core.display.text import Markup, counted, listed, markup, message
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import class_report
from cas_core.ranking.cautions import cautions
from cas_core.ranking.figures import accuracy_scatter, ranking_bars
from cas_core.ranking.scores import SCORES, Scoring, scored
from cas_core.ranking.table import (
    over_seeds,
    ranking,
    why_cas_misleads,
    with_deviation,
)
from cas_core.report.sentences import accuracy_words, chosen_on
from cas_core.report.summary import Summary
from cas_core.settings.measurements import Setting
from cas_core.settings.objectives import objective_label
from cas_core.study.domains import measured
from cas_core.study.learner import Learner
from cas_core.study.pictures import Gallery, readable
from cas_core.study.pools import learner_labels
from pages.parts.activity import offer_more
from pages.parts.advised import summary_for
from pages.parts.charts import Click, chart
from pages.parts.controls import SLIDERS, kernel_box
from pages.parts.links import bound, change, link, read_only
from pages.parts.meter import tracked
from pages.parts.selection import Selection
from pages.parts.story import leanings
from pages.parts.widgets import finding, heading, note, number, percent, table, warning

ACCURACY = "domain_accuracy"
_MOST_WARNINGS_OPEN = 3
_FILTERS: dict[str, Callable[[str], str]] = {
    "backbone": str,
    "objective": objective_label,
    "regularizer": lambda name: name.replace("_", " "),
}
_OVER_SEEDS = {
    "cas": ("CAS", ".3f"),
    "source_accuracy": ("Source accuracy", ".1%"),
    "target_accuracy": ("Held-out accuracy", ".1%"),
}
_HEIGHT, _BAR_PIXELS = 380, 27
_ROWS_IN_SIGHT = 14
_PICTURES = 6  # which fit one row


def cas_controls(chosen: Selection) -> None:
    """Draw the controls of CAS, if the models have one."""
    if chosen.fold.has_ranking:
        for control in (*SLIDERS, kernel_box):
            control(chosen)


def align(chosen: Selection, learners: Sequence[Learner], setting: Setting) -> None:
    """Compute the models' CAS behind the progress bar, so that later calls find it ready."""
    for learner in tracked(learners, "Ranking", len(chosen.learner.source_pairs)):
        with suppress(CasError):  # whoever asks for it gets the reason
            source_alignment(learner, setting)


def with_rivals(chosen: Selection) -> Selection:
    """Return the selection, on the largest pool if the model to take is alone in its own."""
    if len(chosen.pool.learners) > 1 or chosen.learner.id != summary_for(chosen).learner.id:
        return chosen
    largest = max(chosen.fold.pools, key=lambda pool: len(pool.learners))
    return replace(chosen, pool=largest) if len(largest.learners) > 1 else chosen


def ranked(chosen: Selection) -> tuple[pd.DataFrame, str]:
    """Return the pool's ranking, and the title of its column `ACCURACY`.

    That column is the accuracy on the domain in view where there is one, and else on the sources.
    """
    learners, summary = chosen.pool.learners, summary_for(chosen)
    align(chosen, learners, chosen.setting)
    rows = ranking([chosen.pool], chosen.setting, summary.learner if summary.has_star else None)
    column, title = rows["source_accuracy"], "Source accuracy"
    if chosen.domain:
        values = measured(learners, lambda x: class_report(chosen.study, x, chosen.domain).accuracy)
        if values["value"].notna().any():
            kind = "Estimated accuracy" if summary.report.basis == "estimated" else "Accuracy"
            column, title = rows["learner"].map(values["value"]), f"{kind} on {chosen.domain}"
    return rows.assign(**{ACCURACY: column}), title


def one_model(chosen: Selection) -> None:
    """Say that there is nothing to rank."""
    # A repair may outlive the model that it was made from.
    label = chosen.labels.get(chosen.learner.original_id) or chosen.labels[chosen.learner.id]
    finding("<b>{}</b> is the only model, so there is no ranking.", label)
    link(chosen, "Runs", "Train or add others", view="New run")


def cas_bars(chosen: Selection, rows: pd.DataFrame, height: int = _HEIGHT) -> None:
    """Draw the first models' CAS, as many as fit the height. A click chooses a model."""
    bars = ranking_bars(rows, chosen.learner.id, most=height // _BAR_PIXELS)
    chart(bars, "ranking", partial(_choose, chosen), height)


def figures(chosen: Selection, rows: pd.DataFrame, accuracy: str) -> None:
    """Draw the models' CAS as bars, and against their accuracy."""
    left, right = st.columns([3, 2], gap="medium")
    with left:
        cas_bars(chosen, rows)
    with right:
        scatter = accuracy_scatter(rows, ACCURACY, accuracy, chosen.learner.id)
        chart(scatter, "accuracy", partial(_choose, chosen), _HEIGHT)


def _choose(chosen: Selection, click: Click) -> None:
    change(chosen, learner=click.custom)


def opening(chosen: Selection, rows: pd.DataFrame) -> None:
    """Name the model to take, and say what CAS makes of it among the `rows` shown."""
    summary = summary_for(chosen)
    if summary.choice is None:
        raise Undefined(f"No model has results. {rows['reason'].mode().iloc[0]}")
    label = summary.labels[summary.learner.id]
    finding(
        "The [[model to take]] is <b>{}</b>, {}{}.", label, chosen_on(summary), _figure(summary)
    )
    if rows.empty:
        note("No model passes these filters.")
    elif not chosen.fold.has_ranking:
        note("With one [[source]] domain, models are compared by their accuracy alone.")
    elif rows["cas"].isna().all():
        note("No model has a [[CAS]] at this setting. {}", message(rows["reason"].mode().iloc[0]))
        offer_more(chosen)
    else:
        with st.container(horizontal=True, vertical_alignment="center"):
            note(
                "{} {}",
                _place_by_cas(rows, len(chosen.pool.learners)),
                message(why_cas_misleads(chosen.study, chosen.pool) or ""),
            )
            link(chosen, "Evidence", "How well CAS predicts", view="Scores")


def _figure(summary: Summary) -> Markup:
    """Return the end of the headline, with the accuracy that chose the model."""
    if summary.reason:
        return markup(". On <b>{}</b> we cannot tell yet", summary.domain)
    return markup(": {}", accuracy_words(summary.report))


def _place_by_cas(rows: pd.DataFrame, models: int) -> Markup:
    taken = rows[rows["is_model_to_take"] & rows["cas"].notna()]
    if taken.empty:
        return markup("It is not among these models, which [[CAS]] orders by their circuits.")
    rank = int(taken["rank"].iloc[0])
    return markup("[[CAS]], which looks only at circuits, ranks it number {} of {}.", rank, models)


def filtered(chosen: Selection, rows: pd.DataFrame) -> pd.DataFrame:
    """Draw a filter for each property in which models differ, and apply them."""

    def keep(name: str, values: list[str]) -> None:
        change(chosen, **{name: ",".join(values) or None})

    options = {name: sorted(set(rows[name])) for name in _FILTERS if rows[name].nunique() > 1}
    if options:
        for column, (name, values) in zip(st.columns(len(_FILTERS)), options.items(), strict=False):
            kept = [value for value in values if value in st.query_params.get(name, "").split(",")]
            column.multiselect(
                name.capitalize(),
                values,
                format_func=_FILTERS[name],
                placeholder=f"Every {name}",
                label_visibility="collapsed",
                **bound(name, kept, partial(keep, name)),
            )
            rows = rows[rows[name].isin(kept or values)]
    return rows


def table_view(chosen: Selection, rows: pd.DataFrame, accuracy: str) -> None:
    """List the models, the most accurate first. `accuracy` is the title of `ACCURACY`."""
    rows = rows.sort_values([ACCURACY, "is_model_to_take"], ascending=False, kind="stable")
    rows = rows.assign(take=rows["is_model_to_take"].map({True: "★", False: ""}))
    columns = {
        "label": "Model",
        "take": st.column_config.TextColumn("Take", width=56, help=TERMS["model to take"]),
        ACCURACY: percent(accuracy),
        "source_accuracy": percent("Source accuracy", "source accuracy"),
    }
    if accuracy == "Source accuracy":
        del columns[ACCURACY]
    if not chosen.fold.has_ranking:
        del columns["take"]
    else:
        columns |= {
            "rank": number("CAS rank", form="%d"),
            "cas": number("CAS", "CAS", "%.3f"),
            "same_class": number("Same class", "same class", "%.3f"),
            "other_class": number("Other class", "other class", "%.3f"),
        }
    faults = []
    for name in list(SCORES.plugins):
        score = scored(Scoring(chosen.pool.learners, chosen.setting, chosen.pool.target), name)
        rows[f"score {name}"] = rows["learner"].map(score["value"])
        columns[f"score {name}"] = number(SCORES[name].marked, form="%.3f")
        faults += [(SCORES[name].label, cause) for cause in score["reason"].mode()[:1]]
    if "cas" in columns and rows["cas"].isna().any():
        columns["reason"] = "Why not ranked"

    def choose(row: pd.Series) -> None:
        change(chosen, learner=row["learner"])

    table(rows, "ranking", columns, choose, _ROWS_IN_SIGHT)
    if any(SCORES[name].needs_target for name in SCORES.plugins):
        note("* needs images of the [[held-out]] domain, though not their labels.")
    for label, cause in faults:
        note("<b>{}</b> lacks values. {}", label, message(cause))
    if rows["seed"].nunique() > 1:
        _over_seeds(chosen, rows)


def _over_seeds(chosen: Selection, rows: pd.DataFrame) -> None:
    means = over_seeds(rows, chosen.pool.learners)
    heading("Mean ± deviation over seeds")
    firsts = [x for x in chosen.pool.learners if x.id in set(means["learner"])]
    means["label"] = means["learner"].map(learner_labels(firsts))
    columns = {"label": "Model", "seeds": number("Seeds", form="%d")}
    for name, (label, form) in _OVER_SEEDS.items():
        if means[name].isna().all():
            continue
        means[f"{name}_text"] = with_deviation(means, name, form)
        columns[f"{name}_text"] = label
    table(means, "seeds", columns)


def warnings(chosen: Selection, rows: pd.DataFrame) -> None:
    """List the doubts about the models that are shown."""
    shown = [x for x in chosen.pool.learners if x.id in set(rows["learner"])]
    found = [(chosen.labels[x.id], caution) for x in shown for caution in cautions(x)]
    if found:
        with st.expander(counted(len(found), "warning"), len(found) <= _MOST_WARNINGS_OPEN):
            for label, caution in found:
                warning("<b>{}</b>: {}", label, message(caution))


def failures(chosen: Selection) -> None:
    """Name the pool's failed models, with their causes."""
    failed = [(x, x.failure) for x in chosen.pool.learners if x.failure]
    if failed:
        heading("Failed models")
    for learner, failure in failed:
        cause = "" if read_only() else message(failure.message)  # it may name a path
        warning("<b>{}</b> failed. {}", chosen.labels[learner.id], cause)
        if failure.log and not read_only():
            st.expander("Its log").code(failure.log, language=None)


def twins(chosen: Selection) -> None:
    """Show where CIRL and its ERM twin look for the class, and which concepts each leans on."""
    columns = twin_columns(chosen.fold, chosen.learner, chosen.setting)
    if columns and all(can_draw(column.learner) for column in columns):
        _twin_maps(chosen, columns, chosen.domain or chosen.fold.sources[-1])
    if columns and chosen.domain:
        leanings(chosen, columns, chosen.domain)


def _twin_maps(chosen: Selection, columns: Sequence[Column], domain: str) -> None:
    """Draw the maps of the class against its rival. Without images it draws nothing."""
    study, cls, learners = chosen.study, chosen.cls, [column.learner for column in columns]
    pictures = []
    with suppress(CasError):
        gallery = Gallery(study, learners, domain, cls)
        pictures = readable(gallery.pictures()[: 2 * _PICTURES], learners[0], _PICTURES)
    if not pictures:
        return
    rivals = (rival_of(study, each, domain, cls) for each in (chosen.learner, *learners))
    rival = next((each for each in rivals if each is not None), None)
    heading("Where CIRL and ERM look")
    try:
        with st.spinner("Drawing their maps. The first answer takes longest."):
            sheet = map_sheet(study, [x._replace(rival=rival) for x in columns], pictures, cls)
    except CasError as error:  # it may name a path
        note("The maps cannot be drawn. {}", "" if read_only() else message(error))
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        note(
            "On {} from {}, {} share <b>{:.0%}</b> of their [[overlap|attention]]. "
            f"[[{columns[0].method}|Evidence]] for <b>{{}}</b>{{}} {{}}",
            counted(len(pictures), "image"),
            domain,
            listed(column.title for column in columns),
            shared_attention(sheet, 0, 1),
            chosen.classes[cls],
            "" if rival is None else markup(" over <b>{}</b>", chosen.classes[rival]),
            Markup(legend_html(signed=False)),
        )
        beside = ",".join(each.id for each in learners)
        link(chosen, "Attention", "See more maps", beside=beside, **chosen.shown_cls)
    st.html(f"<style>{GRID_STYLE}</style>")
    st.html(grid_html(sheet_blocks(sheet), OPACITY))
