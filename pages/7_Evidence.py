"""How far the ranking by CAS can be trusted, on this study's own data."""

import streamlit as st

from cas_core.runs.circuits import everywhere, sources
from pages.parts import evidence
from pages.parts.controls import (
    SLIDERS,
    kernel_box,
    learner_box,
    ratio_slider,
    target_box,
)
from pages.parts.frame import page
from pages.parts.links import choice
from pages.parts.put_off import need_circuits

BACK_TESTS = {
    "Scores": evidence.scores,
    "Accuracy estimate": evidence.estimate,
    "Source domains": evidence.source_count,
}
OTHERS = {"Ties": evidence.ties, "Graded shift": evidence.graded_shift}

# A back-test is taken at the paper's K, ε and kernel, so that none can be tuned until it passes.
settings = (*SLIDERS, kernel_box) if st.query_params.get("view") in OTHERS else (ratio_slider,)

with page("Evidence", sidebar=(target_box, learner_box, *settings)) as chosen:
    if chosen.fold.has_ranking and st.query_params.get("view") != "Graded shift":
        need_circuits(chosen, (x for pool in chosen.study.pools for x in pool.learners), sources)
    else:
        need_circuits(chosen, [chosen.learner], everywhere)
    headline = st.container(gap="xsmall")
    if chosen.fold.has_ranking:
        views = BACK_TESTS | OTHERS
        views[choice(chosen, "view", "Evidence", list(views))](chosen, headline)
    else:
        evidence.graded_shift(chosen, headline)
