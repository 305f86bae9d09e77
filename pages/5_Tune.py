"""K, r and ε by eye: the heatmap, a circuit and the ranking follow the sliders."""

from dataclasses import replace

import pandas as pd
import streamlit as st

from cas_core.errors import Undefined
from cas_core.figures.circuit_scene import Emphasis
from cas_core.study.comparison import Side, compare
from cas_core.study.selection import Selection
from pages.parts import settings, sweeps
from pages.parts.circuit_graph import circuit_graph
from pages.parts.controls import COMPARISON, SLIDERS, SUBJECT, epsilon_label
from pages.parts.frame import page, section
from pages.parts.links import choice
from pages.parts.rankings import ranked, ranking_chart
from pages.parts.similarity import similarity_map
from pages.parts.text import finding, heading, markup


def opening(chosen: Selection, ranking: pd.DataFrame) -> None:
    learner, setting = chosen.learner, chosen.setting
    rank = ranking.set_index("learner").at[learner.id, "rank"]
    rivals = ranking["cas"].count()
    finding(
        "At [[K]] = {} and [[ε]] = {}, <b>{}</b> has a [[CAS]] of <b>{:.2f}</b>{}.",
        setting.k,
        epsilon_label(setting.epsilon),
        chosen.labels[learner.id],
        learner.alignment(setting).cas,
        markup(" and ranks <b>{} of {}</b>", rank, rivals) if rivals > 1 else "",
    )


def circuit(chosen: Selection) -> None:
    # The class that drifts most changes with the sliders, and would take the picture with it.
    steady = replace(chosen, setting=chosen.study.default_setting)
    label = chosen.classes[steady.cls]
    other = label if chosen.other is None else chosen.classes[chosen.other]
    first, second = Side(steady.pair[0], label), Side(steady.pair[1], other)
    graph = compare(chosen.learner, first, second, chosen.setting)
    heading("The [[circuit]] of {}", " and ".join(dict.fromkeys([label, other])))
    if not graph:
        raise Undefined("It is empty: removing a unit changes nothing on these images.")
    names = chosen.study.unit_names.get(chosen.learner.id, {})
    circuit_graph(graph, Emphasis(names), key="graph", height=475)


with page("Tune", (*SUBJECT, *COMPARISON)) as chosen:
    headline = st.container()
    for column, slider in zip(st.columns(3, gap="large"), SLIDERS, strict=True):
        with column:
            slider(chosen)
    chosen.learner.alignment(chosen.setting)
    ranking = ranked(chosen)
    with headline:
        opening(chosen, ranking)
    left, right = st.columns([4, 5], gap="medium")
    with left.container(gap="xxsmall"):
        heading("The [[similarity]] of every two classes' circuits")
        similarity_map(chosen, height=290)
        ranking_chart(chosen, ranking, height=190)
    with right.container(gap="xsmall"), section():
        circuit(chosen)

    advice = st.container()
    settings.keep(chosen)
    heading("What each choice changes")
    view = choice(chosen, "view", "View", list(sweeps.VIEWS))
    with advice, section():
        settings.suggest(chosen)
    with section():
        sweeps.VIEWS[view](chosen)
