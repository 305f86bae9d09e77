"""A second model beside the chosen one: their recalls, and the images that only one gets wrong."""

import streamlit as st

from cas_core.analysis.classes.mistakes import Mistakes
from cas_core.analysis.classes.rivals import Rivals, possible_rivals, rivals
from cas_core.figures.mistakes import recall_changes
from cas_core.figures.text import markdown_text
from cas_core.report.markup import Markup, counted, markup
from pages.parts.shell.frame import section
from pages.parts.shell.links import hold, in_url
from pages.parts.shell.selection import Selection
from pages.parts.views.mistakes.cards import Cards
from pages.parts.widgets.charts import chart
from pages.parts.widgets.tables import csv_button
from pages.parts.widgets.text import note, say

COMPARE = "Compare models"

_MOST_COMPARED = 12
# Whether the chosen model is wrong, and whether the other is.
_GROUPS = {"this": (True, False), "other": (False, True), "both": (True, True)}


def compare_view(chosen: Selection, found: Mistakes, cards: Cards) -> None:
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
            say("{}", _verdict(both, *names))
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
    about = f"{both.second.outlook.learner.id}-{group}"
    cards.show(both.first, rows[group], "compared", about, both.second)


def _verdict(both: Rivals, first: str, second: str) -> Markup:
    ours, theirs = both.accuracies
    if both.first.is_estimated:
        repaired = any(each.outlook.learner.record.repaired for each in both)
        return markup(
            "<b>{}</b> gets an [[estimated]] <b>{:.1%}</b> right, and <b>{}</b> <b>{:.1%}</b>.{}",
            *(first, ours, second, theirs, " An estimate flatters a repair." * repaired),
        )
    return markup(
        "On the same {}, <b>{}</b> gets <b>{:.1%}</b> right and <b>{}</b> gets <b>{:.1%}</b>. {} "
        "(McNemar's test, p {}).",
        *(counted(both.images, "image"), first, ours, second, theirs),
        "That may be chance" if both.discord.may_be_chance else "That is more than chance",
        "< 0.001" if both.discord.p_value < 0.001 else f"= {both.discord.p_value:.2g}",
    )
