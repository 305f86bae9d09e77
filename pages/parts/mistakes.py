"""The parts of the Mistakes page, from its headline down."""

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.display.glossary import TERMS
from cas_core.display.heatmaps import place
from cas_core.display.text import Markup, counted, markdown_text, markup, message
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report
from cas_core.estimates.figures import confusion_figure, recall_changes, review_figure
from cas_core.estimates.labels import USUAL_SAMPLE
from cas_core.estimates.mistakes import (
    MOST_SENT,
    ClassPair,
    Mistakes,
    Rivals,
    possible_rivals,
    review_curve,
    rivals,
    sent_for_review,
)
from cas_core.report.sentences import grounds_of, unknown_sentence
from pages.parts.charts import Click, chart
from pages.parts.frame import section
from pages.parts.image_cards import Cards
from pages.parts.links import bound, change, choice, hold, in_url, link
from pages.parts.new_domains import link_to_domain, offer_judging
from pages.parts.selection import Selection
from pages.parts.widgets import csv_button, finding, heading, note, number, percent, say, table

MEASURED, ESTIMATED = "Measured", "Estimated"
_MOST_SHOWN = 10  # classes: as many as a heatmap prints numbers for
_HEIGHT, _TALL = 290, 470
_SCOPES = {
    "cell": "This cell",
    "mistakes": "All mistakes",
    "unknown": "No known class",
    "all": "All images",
}
_ORDERS = {"most": "Most doubt first", "least": "Least doubt first"}
_USUALLY_SENT = 20  # percent of the images, to a person
_MOST_COMPARED = 12  # classes, whose names fit the chart
# Whether the chosen model is wrong, and whether the other is.
_GROUPS = {"this": (True, False), "other": (False, True), "both": (True, True)}


def chosen_cell(chosen: Selection, found: Mistakes) -> ClassPair:
    """Return the cell that a link names, or else the worst class's commonest mistake."""
    row, column = chosen.chosen_class, chosen.chosen_other
    if row is None and column is None and found.report.weakest:
        worst = found.report.weakest[0]
        return worst.number, chosen.classes.index(worst.confused_with)
    return found.telling(row, column)


def headline(chosen: Selection, found: Mistakes, cell: ClassPair) -> None:
    """Write what one cell says, and the accuracy with what it rests on."""
    report = found.report
    is_chosen = chosen.chosen_class is not None or chosen.chosen_other is not None
    if is_chosen or report.weakest or report.evidence is None:
        finding("On {}, {}.", place_of(chosen), _claim(chosen, found, cell))
    else:
        finding("On {}, no class is shown to [[fails|fail]].", place_of(chosen))
    with st.container(horizontal=True, vertical_alignment="center"):
        if report.basis == "sources":
            images = counted(report.images, "validation image")
            note("Accuracy <b>{:.0%}</b>, on {} of the [[sources alone]].", report.accuracy, images)
        else:
            words = (
                f"Accuracy <b>{{:.0%}}</b> ({{:.0%}} to {{:.0%}}), [[{report.basis}]] {{}}. {{}}"
            )
            note(words, *report.share, grounds_of(report), unknown_sentence(report))
        best = class_report(chosen.study, chosen.learner, chosen.domain)
        if best.basis == "estimated":
            link(chosen, "Repair", "Measure it")
        elif best.evidence and not best.evidence.objection:
            choice(chosen, "basis", "Evidence", [MEASURED, ESTIMATED])
        if chosen.domain is None:
            link_to_domain(chosen, "Mistakes", "See {}")


def no_figure(chosen: Selection, found: Mistakes) -> None:
    """Say why there is no confusion matrix, and lead to the labels that would give one."""
    assert found.report.evidence is not None
    finding("On {}, we cannot tell without labels what is wrong.", place_of(chosen))
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        objection = message(found.report.evidence.objection or "")
        note("{} Here is what the model itself is least sure of.", objection)
        if st.query_params.get("basis") == ESTIMATED:
            link(chosen, "Mistakes", "Use the labels")
        else:
            link(chosen, "Repair", f"Label {USUAL_SAMPLE} images")
    offer_judging(chosen, chosen.learner)


def nothing_yet(chosen: Selection, missing: Undefined) -> None:
    """Say that the model has not answered on the domain."""
    label = chosen.labels[chosen.learner.id]
    finding("The mistakes of {} on {} cannot be shown yet.", label, place_of(chosen))
    say("{}", message(missing))
    offer_judging(chosen, chosen.learner)


def place_of(chosen: Selection) -> str:
    """Return the name of the domain in view, or "the sources"."""
    return chosen.domain or "the sources"


def _claim(chosen: Selection, found: Mistakes, cell: ClassPair) -> Markup:
    model = (
        "the repaired model" if chosen.learner.record.repaired else chosen.labels[chosen.learner.id]
    )
    share = found.shares[cell]
    true, predicted = (chosen.classes[index] for index in cell)
    size = found.report.classes["images"][cell[0]]
    if not share >= 0:
        return markup("too few images are known to be of <b>{}</b>", true)
    if found.is_estimated:
        part = markup("an estimated <b>{:.0%}</b> of the images", share)
    else:
        part = markup("<b>{:,.0f} of {}</b>", found.counts[cell], counted(size, "image"))
    if true == predicted:
        return markup("{} gets {} of <b>{}</b> right", model, part, true)
    return markup("{} takes {} of <b>{}</b> for <b>{}</b>", model, part, true, predicted)


def cell_boxes(chosen: Selection) -> None:
    """Choose the cell of the confusion matrix."""
    for name, label in (("cls", "True class"), ("other", "Predicted class")):
        shown = in_url(chosen, name, chosen.params.get(name))
        st.selectbox(
            label, chosen.classes, index=None, placeholder="The largest confusion", **shown
        )


def confusion_matrix(chosen: Selection, found: Mistakes, cell: ClassPair) -> None:
    """Draw the confusion matrix. A click chooses a cell."""
    count = len(chosen.classes)
    whole = count > _MOST_SHOWN and st.query_params.get("all") == "1"
    shown = list(range(count)) if whole else _featured(chosen, found, cell)
    figure, axis = confusion_figure(found, shown)

    def choose(click: Click) -> None:
        row, column = axis.index_of(click.y), axis.index_of(click.x)
        if row is not None and column is not None:
            change(chosen, cls=chosen.classes[row], other=chosen.classes[column], show=None)

    with st.container(gap="xxsmall"):
        with _title_row():
            heading("Confusion, [[estimated]]" if found.is_estimated else "Confusion, [[measured]]")
            if count > _MOST_SHOWN:
                st.toggle(
                    f"All {count} classes",
                    help=f"Not only the {_MOST_SHOWN} that are confused most. Drag to zoom.",
                    **bound("all", whole, lambda on: change(chosen, all=1 if on else None)),
                )
            if found.shares[cell] >= 0:
                link(chosen, "Circuits", "See why", cls=chosen.classes[cell[0]])
        chart(figure, "confusion", choose, _TALL if whole else _HEIGHT, place(axis, axis, cell))
        if found.report.classes["recall"].iloc[shown].isna().any():
            note("A blank row is a class that is [[absent]], or has too few clear images.")


def class_verdicts(chosen: Selection, found: Mistakes) -> None:
    """List each class's recall and verdict. A click chooses its largest confusion."""
    columns = {"class": "Class", "images": number("Images", form="%.0f")}
    if found.report.evidence:
        columns["verdict"] = st.column_config.TextColumn("Verdict", help=TERMS["fails"])
    columns |= {
        "recall": percent("Recall", "recall"),
        "recall_low": percent("From"),
        "recall_high": percent("To"),
        "precision": percent("Precision", "precision"),
    }
    with st.container(gap="xxsmall"):
        with _title_row():
            heading("Classes, the lowest [[recall]] first")

        def choose(row: pd.Series) -> None:
            change(chosen, cls=row["class"], other=None, show=None)

        table(found.classes, "classes", columns, choose, visible_rows=7)


def _title_row() -> DeltaGenerator:
    return st.container(
        horizontal=True, vertical_alignment="center", wrap=False, height=30, border=False
    )


def _featured(chosen: Selection, found: Mistakes, cell: ClassPair) -> list[int]:
    """Return the same classes for as long as they hold the cell, so that a click moves nothing."""
    key = f"featured-{chosen.learner.id}-{chosen.domain}-{found.report.basis}"
    if not set(cell) <= set(st.session_state.setdefault(key, found.featured(_MOST_SHOWN))):
        st.session_state[key] = found.featured(_MOST_SHOWN, cell)
    return list(st.session_state[key])


def images_view(chosen: Selection, found: Mistakes, cell: ClassPair | None, cards: Cards) -> None:
    """Show the images of a cell, or of a wider scope, by their doubt. With no cell, show all."""
    with st.container(horizontal=True, vertical_alignment="center", key="cas-card-tools"):
        title = st.container()
        scope = _pick(chosen, "show", "Images", _SCOPES, 150) if cell else "all"
        order = _pick(chosen, "sort", "Order", _ORDERS, 160)
    among, words = None, ""
    probably = " probably" if found.is_estimated else ""
    if scope == "mistakes":
        among, words = found.wrong, f" that the model{probably} gets wrong"
    elif scope == "unknown":
        among, words = found.report.unknown, f"{probably} of none of the model's classes"
    elif scope == "cell" and cell:
        true, predicted = (chosen.classes[index] for index in cell)
        answer = "classified correctly" if true == predicted else f"taken for {predicted}"
        among, words = found.in_cell(cell), f"{probably} of {true}, {answer}"
    rows = found.by_doubt(among, falling=order == "most")
    with title:
        heading("{}{}", counted(len(rows), "image"), words)
    if scope == "cell" and cell and found.counts[cell] and not len(rows):
        note("The estimate adds up small chances. No one image most likely belongs in this cell.")
    cards.show(found, rows, "images", f"{scope}-{order}-{cell}")


def _pick(chosen: Selection, name: str, label: str, options: dict[str, str], width: int) -> str:
    value = asked if (asked := st.query_params.get(name)) in options else next(iter(options))
    st.selectbox(
        label,
        list(options),
        format_func=options.__getitem__,
        label_visibility="collapsed",
        width=width,
        **in_url(chosen, name, value),
    )
    return str(value)


def review_view(chosen: Selection, found: Mistakes) -> None:
    """Show the accuracy that is left when the most doubtful images go to a person."""
    curve, asked = review_curve(found), st.query_params.get("review", "")
    sent = int(asked) if asked in curve.index.astype(str) else _USUALLY_SENT
    row, rows = curve.loc[sent], sent_for_review(found, sent)
    left, right = st.columns([3, 2], gap="large")
    with left:
        figure = review_figure(curve, sent, found.is_estimated)
        chart(figure, "review", lambda click: change(chosen, review=click.custom), 330)
    with right:
        heading("If the most [[doubt|doubtful]] images go to a person")
        st.slider("Sent to a person", 0, MOST_SENT, format="%d%%", **in_url(chosen, "review", sent))
        about = "an estimated " if found.is_estimated else ""
        say(
            "The model keeps <b>{:.0%}</b> of the images and gets {}<b>{:.0%}</b> of those right.",
            *(row["kept"], about, row["accuracy"]),
        )
        if len(rows) and row["caught"] > 0:
            caught = "The person sees {}, with {}<b>{:.0%}</b> of the mistakes among them."
            say(caught, counted(len(rows), "image"), about, row["caught"])
        if found.is_estimated:
            note("This curve takes the doubts at their word. Labels would test them.")
        with st.container(horizontal=True):
            csv_button(found.images(rows), "for-review", "The person's images")
            csv_button(curve, "review-curve", "The curve")


def compare_view(chosen: Selection, found: Mistakes, cards: Cards) -> None:
    """Set a second model's recalls and mistakes beside the chosen one's."""
    others = {x.id: x for x in possible_rivals(chosen.fold, chosen.learner, chosen.domain)}
    other = others.get(st.query_params.get("versus", "")) or next(iter(others.values()))
    hold(versus=other.id)
    names = [chosen.labels[each.id] for each in (chosen.learner, other)]
    left, right = st.columns([3, 2], gap="large")
    shown = in_url(chosen, "versus", other.id)
    right.selectbox("Compare with", list(others), format_func=chosen.labels.__getitem__, **shown)
    with section():
        both = rivals(chosen.study, found, other)
        with left:
            columns = ("second", names[1]), ("first", names[0])
            chart(recall_changes(both.classes, *columns, _MOST_COMPARED), "recalls", height=330)
        with right:
            say("{}", _comparison(both, *names))
            if len(both.classes) > _MOST_COMPARED:
                note("The chart has the {} classes on which they differ most.", _MOST_COMPARED)
            recalls = both.classes.rename(columns=dict(columns))
            csv_button(recalls, "recalls", "Both models' recalls")
        _images(chosen, both, names, cards)


def _images(chosen: Selection, both: Rivals, names: list[str], cards: Cards) -> None:
    rows = {name: both.first.by_doubt(both.wrong_by(*wrong)) for name, wrong in _GROUPS.items()}
    words = {"this": f"Only {names[0]}", "other": f"Only {names[1]}", "both": "Both"}
    group = str(asked) if (asked := st.query_params.get("wrong")) in rows else "this"
    st.segmented_control(
        "Who is probably wrong" if both.first.is_estimated else "Who is wrong",
        list(rows),
        format_func=lambda name: markdown_text(f"{words[name]}: {len(rows[name]):,}"),
        required=True,
        **in_url(chosen, "wrong", group),
    )
    about = f"{both.second.report.learner.id}-{group}"
    cards.show(both.first, rows[group], "compared", about, both.second)


def _comparison(both: Rivals, first: str, second: str) -> Markup:
    template = "<b>{}</b> is <b>{:.0%}</b> accurate, and <b>{}</b> <b>{:.0%}</b>."
    accuracies = markup(
        template, first, both.first.report.accuracy, second, both.second.report.accuracy
    )
    if both.first.is_estimated or both.second.is_estimated:
        return accuracies
    paired = both.paired
    return markup(
        "{} On the same {}, that {} chance (McNemar's test, p {}).",
        accuracies,
        counted(both.images, "image"),
        "may be" if paired.may_be_chance else "is more than",
        "< 0.001" if paired.p_value < 0.001 else f"= {paired.p_value:.2g}",
    )
