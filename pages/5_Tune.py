"""How large must a circuit be, and does a finding depend on K, r and ε?"""

import streamlit as st

from cas_core.runs.circuits import sources
from pages.parts import tune
from pages.parts.controls import (
    SLIDERS,
    SUBJECT,
    epsilon_slider,
    k_slider,
    kernel_box,
    units_box,
)
from pages.parts.frame import finish_frame, page, section
from pages.parts.links import hold
from pages.parts.previews import Previews
from pages.parts.put_off import need_circuits, need_compared_circuits

with page("Tune", (units_box, *SUBJECT, kernel_box), figures_first=True) as chosen:
    if not need_compared_circuits(chosen) and tune.is_ranked(chosen):
        need_circuits(chosen, chosen.pool.learners, sources)
    headline = st.container()
    sliders = SLIDERS if chosen.fold.has_ranking else (k_slider, epsilon_slider)
    for column, slider in zip(st.columns(len(sliders), gap="large"), sliders, strict=True):
        with column:
            slider(chosen)
    hold(**chosen.shown)
    left, right = (each.container(gap="xxsmall") for each in st.columns([4, 5], gap="medium"))
    aim, heatmap = left.container(gap="xxsmall"), left.container(gap="xxsmall")

    # Quickest first: each figure is sent as soon as it is made.
    previews = Previews(chosen)
    with heatmap, section():
        tune.similarity_heatmap(chosen, previews)
    with right, section():
        tune.circuit(chosen)
    curves = tune.faithfulness_curves(chosen)
    with aim:
        tune.faithfulness_chart(chosen, curves)
    with headline:
        tune.headline(chosen, curves)
    finish_frame()

    suggestion, ranking = st.columns([4, 5], gap="medium")
    with suggestion:
        tune.suggestion(chosen, curves)
    if tune.is_ranked(chosen):
        with ranking, section():
            tune.ranking(chosen)
        with section():
            tune.ablations(chosen)
    previews.send()
