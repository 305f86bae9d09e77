"""K, r and ε by eye: the heatmap, a circuit and the ranking follow the sliders."""

from dataclasses import replace

import pandas as pd
import streamlit as st

from cas_core.circuits import comparison
from cas_core.circuits.comparison import Side, compare
from cas_core.circuits.drawing import Emphasis
from cas_core.circuits.drift import similarity_axes
from cas_core.circuits.similarity import source_alignment
from cas_core.circuits.tuning import terms
from cas_core.display.heatmaps import Shading, heatmap, place
from cas_core.display.text import markup
from cas_core.errors import Undefined
from cas_core.ranking.table import why_cas_misleads
from pages.parts import tune as settings
from pages.parts import tune as sweeps
from pages.parts.charts import cell_of, chart, choose_cell, legible_classes
from pages.parts.circuit_graph import circuit_graph
from pages.parts.controls import COMPARISON, SLIDERS, SUBJECT, epsilon_label, units_box
from pages.parts.frame import finish_frame, page, section
from pages.parts.links import choice, hold, link
from pages.parts.scores import ranked, ranking_chart
from pages.parts.selection import Selection
from pages.parts.widgets import finding, heading, note

MOST_CLASSES = 12  # whose labels fit this page's small heatmap


def opening(chosen: Selection, cas: float, ranking: pd.DataFrame) -> None:
    learner, setting = chosen.learner, chosen.setting
    rank = ranking.set_index("learner")["rank"].get(learner.id)  # a repaired model has none
    rivals = ranking["cas"].count()
    placed = rank and rivals > 1 and not why_cas_misleads(chosen.study, chosen.pool)
    finding(
        "At [[K]] = {} and [[ε]] = {}, <b>{}</b> has a [[CAS]] of <b>{:.2f}</b>{}.",
        setting.k,
        epsilon_label(setting.epsilon),
        chosen.labels[learner.id],
        cas,
        markup(" and by it ranks <b>{} of {}</b>", rank, rivals) if placed else "",
    )


def matrix(chosen: Selection) -> None:
    """Without the Drift page's marks, whose noise floors would take longer than S does."""
    heading("The [[similarity]] of every two classes' circuits")
    steady = replace(
        chosen, setting=chosen.study.setting(kernel="treelet", units=chosen.setting.units)
    )
    rows, columns = similarity_axes(chosen.drift, legible_classes(steady, MOST_CLASSES))
    figure = heatmap(chosen.drift.matrix, rows, columns, Shading("similarity"))
    framed = place(rows, columns, cell_of(chosen))
    chart(figure, "similarity", lambda click: choose_cell(chosen, rows, click), 290, framed)
    if len(chosen.classes) > MOST_CLASSES:
        note("The {} most notable of {} classes.", MOST_CLASSES, len(chosen.classes))


def circuit(chosen: Selection) -> None:
    labels = [chosen.classes[index] for index in cell_of(chosen)]
    heading("The [[circuit]] of {}", " and ".join(dict.fromkeys(labels)))
    first, second = map(Side, chosen.pair, labels)
    graph = compare(chosen.learner, first, second, chosen.setting)
    if not graph:
        raise Undefined(comparison.finding(graph))
    names = chosen.study.unit_names.get(chosen.learner.id, {})
    circuit_graph(graph, Emphasis(names), key="graph", height=475)


def backbone_opening(chosen: Selection) -> None:
    found = terms(chosen.learner, chosen.setting)
    finding(
        "At [[K]] = {} and [[ε]] = {}, a class's circuit of [[backbone units]] has a "
        "[[similarity]] of <b>{:.2f}</b> to itself in another source, and {:.2f} to the others.",
        chosen.setting.k,
        epsilon_label(chosen.setting.epsilon),
        found["same_class"],
        found["other_class"],
    )


def backbone_curves(chosen: Selection) -> None:
    heading("What each choice changes")
    sweeps.VIEWS[choice(chosen, "view", "View", ["Along K", "Along ε"])](chosen)


def score_views(chosen: Selection) -> None:
    advice = st.container()
    settings.keep(chosen)
    heading("What each choice changes")
    view = choice(chosen, "view", "View", list(sweeps.VIEWS))
    with advice, section():
        settings.suggest(chosen)
    sweeps.VIEWS[view](chosen)


with page("Tune", (units_box, *SUBJECT, *COMPARISON), figures_first=True) as chosen:
    headline = st.container()
    for column, slider in zip(st.columns(3, gap="large"), SLIDERS, strict=True):
        with column:
            slider(chosen)
    scored = chosen.learner.is_scored_on(chosen.setting.units)
    if scored:
        cas = source_alignment(chosen.learner, chosen.setting).cas
    else:
        with headline:
            backbone_opening(chosen)
    hold(**chosen.shown)
    left, right = (c.container(gap="xxsmall") for c in st.columns([4, 5], gap="medium"))
    # Quickest first: each figure is sent as soon as it is made.
    with left, section():
        matrix(chosen)
    with right, section():
        circuit(chosen)
    if scored:
        ranking = ranked(chosen)
        with left:
            ranking_chart(chosen, ranking, height=200)
        with headline:
            opening(chosen, cas, ranking)
    else:
        with left:
            note("[[CAS]], the ranking and the suggested setting are of adapter units alone.")
            link(chosen, "Tune", "Tune those", units=None)
    finish_frame()

    with section():
        (score_views if scored else backbone_curves)(chosen)
