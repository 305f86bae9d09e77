"""The parts of the Drift page: one cell, the classes, the pairs, and class by domain."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import streamlit as st

from cas_core.circuits.comparison import Side, compare, finding, key_units
from cas_core.circuits.domains import by_domains, drift_bars, drift_beside_recall, recalls_in
from cas_core.circuits.drawing import Emphasis
from cas_core.circuits.drift import MOST_LEGIBLE, cell_verdict
from cas_core.circuits.signals import how_well, kind_trial
from cas_core.display.glossary import TERMS
from cas_core.display.heatmaps import Axis, Shading, drift_marks, heatmap
from cas_core.display.text import markup
from cas_core.display.theme import ORANGES
from cas_core.errors import Undefined
from cas_core.study.effects import FEWEST_IMAGES
from cas_core.study.pictures import measured_images
from pages.parts.activity import tracked
from pages.parts.charts import Click, cell_of, chart, choose_cell
from pages.parts.circuit_graph import circuit_graph, send_portraits
from pages.parts.links import change, link
from pages.parts.pictures import images_or_link, picture_row
from pages.parts.selection import Selection
from pages.parts.widgets import heading, note, number, percent, table

_PICTURES = 4


def cell_view(chosen: Selection) -> Callable[[], None]:
    """The two circuits behind the chosen cell, and their images. Gives what adds the crops."""
    learner, cell = chosen.learner, cell_of(chosen)
    sides = [Side(d, chosen.classes[i]) for d, i in zip(chosen.pair, cell, strict=True)]
    graph = compare(learner, sides[0], sides[1], chosen.setting)
    if "no_image" in graph.graph:
        raise Undefined(finding(graph))
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        note("{}", cell_verdict(chosen.drift, *cell))
        label = "See the units it loses" if chosen.other is None else "See the units they share"
        link(chosen, "Circuits", label, **chosen.shown)
    with images_or_link(chosen, "Drift"):
        halves = [
            markup(
                "<div><p><b>{}</b> in {}</p>{}</div>",
                side.label,
                side.domain,
                picture_row(
                    chosen, side.domain, measured_images(learner, side.domain, i)[:_PICTURES]
                ),
            )
            for side, i in zip(sides, cell, strict=True)
        ]
        st.html(f'<div class="cas-halves">{"".join(halves)}</div>')
    names = chosen.study.unit_names.get(learner.id, {})
    units = key_units(learner, sides[0], sides[1], chosen.setting)
    circuit_graph(graph, Emphasis(names=names), units, key="cell", height=560)
    link(chosen, "Attention", "See where the model looks", **chosen.shown)
    return partial(send_portraits, chosen, graph, units)


def recall_view(chosen: Selection, shown: Sequence[int]) -> None:
    drift = chosen.drift
    classes = drift.classes[drift.classes.index.isin(shown)].head(MOST_LEGIBLE)

    def pick(click: Click) -> None:
        change(chosen, cls=chosen.classes[int(click.custom)], other=None)

    heading("Each class's [[drift]] beside its [[recall]]")
    figure = drift_beside_recall(classes, recalls_in(chosen.study, chosen.learner, drift.domains))
    chart(figure, "drift-and-recall", pick, 100 + 22 * len(classes))


def trial_view(chosen: Selection) -> None:
    with suppress(Undefined):
        trial = kind_trial(chosen.study, chosen.learner, not chosen.drift.is_scored)
        note("{}", how_well(chosen.drift, trial))


def classes_view(chosen: Selection, shown: Sequence[int]) -> None:
    classes, small = chosen.drift.classes, chosen.drift.too_few
    columns = {
        "class": "Class",
        "verdict": st.column_config.TextColumn("Verdict", help=TERMS["drift"]),
        "distinct": st.column_config.CheckboxColumn("Distinct", help=TERMS["distinct"]),
        "drift": number("Drift", "drift"),
        "observed": number("Drift of halves", "observed"),
        "noise": number("Noise", "noise"),
        "signal_to_noise": number("Signal to noise", "signal-to-noise", "%.1f"),
        "recall": percent("Recall", "recall"),
        "images": number("Images sampled", "images", "%d"),
    }

    def pick(row: dict[str, str]) -> None:
        change(chosen, cls=row["class"], other=None)

    if not small.all():
        table(classes[~small], "classes", columns, pick)
    if small.any():
        heading("Too few images for a [[noise]] floor")
        note("With under {} images sampled in a domain, their drift may be chance.", FEWEST_IMAGES)
        few = {name: columns[name] for name in ("class", "drift", "recall", "images")}
        table(classes[small], "small-classes", few, pick)
    bars, confusions = st.columns(2, gap="medium")
    measured = classes[classes.index.isin(shown)].dropna(subset="noise").head(MOST_LEGIBLE)
    if len(measured):
        with bars:
            heading("[[drift|Drift]] against its [[noise]] floor")
            chart(drift_bars(measured), "drift", height=400)
    with confusions if len(measured) else bars:
        _confusions(chosen, shown)


def pairs_view(chosen: Selection, shown: Sequence[int]) -> None:
    pairs, confusions = st.columns([3, 2], gap="medium")
    with pairs:
        heading("Pairs by [[similarity]] of their circuits")
        note("An [[entangled]] pair shares units. Whether it is [[confused]] is another question.")
        columns = {
            "class": "Class",
            "other": "With",
            "entangled": st.column_config.CheckboxColumn("Entangled", help=TERMS["entangled"]),
            "similarity": number("Similarity", "similarity"),
            "excess": number("Excess", "excess"),
            "noise": number("Noise", "noise"),
            "confused": percent("Confused", "confused"),
            "images": number("Images tested", form="%d"),
        }
        table(
            chosen.drift.class_pairs.drop(columns=["row", "column"]),
            "pairs",
            columns,
            lambda row: change(chosen, cls=row["class"], other=row["other"]),
        )
    with confusions:
        _confusions(chosen, shown)


def domains_view(chosen: Selection, shown: Sequence[int]) -> None:
    sources = chosen.learner.fold.sources
    domains = tracked(chosen.domains, "Comparing domains", len(sources))
    drift, drifting, recall = by_domains(chosen.learner, domains, chosen.setting)
    rows = Axis(chosen.classes, shown=shown)
    columns = Axis([name if name in sources else f"held out: {name}" for name in chosen.domains])
    height = min(110 + 44 * len(shown), 620)

    def pick(click: Click) -> None:
        row, column = rows.index_of(click.y), columns.index_of(click.x)
        if row is not None and column is not None:
            second = chosen.domains[column]
            first = next((source for source in sources if source != second), second)
            change(chosen, cls=chosen.classes[row], other=None, first=first, second=second)

    left, right = st.columns(2, gap="medium")
    with left:
        heading("[[drift|Drift]] from the other [[source|sources]]")
        shading = Shading("drift", scale=ORANGES)
        marks = [drift_marks(drifting)]
        chart(heatmap(drift, rows, columns, shading, marks), "drift-by-domain", pick, height)
    with right:
        heading("[[recall|Recall]]")
        chart(heatmap(recall, rows, columns, Shading("recall", ".0%")), "recall", pick, height)
    if len(chosen.domains) > len(sources):
        note("A [[held-out]] column is a diagnosis, and no part of the score.")


def _confusions(chosen: Selection, shown: Sequence[int]) -> None:
    heading("What the model really [[confused|confuses]]")
    rows, columns = (Axis(chosen.classes, title, shown) for title in ("True class", "Predicted"))
    figure = heatmap(
        chosen.drift.confusion_shares, rows, columns, Shading("share", ".0%", zeros=False)
    )
    chart(figure, "confusion", lambda click: choose_cell(chosen, rows, click), 400)
