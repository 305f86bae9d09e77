"""How far the ranking can be trusted, on this study's own data."""

import streamlit as st

from cas_core.ranking.scores import SCORES
from pages.parts import evidence as backtest_views
from pages.parts import evidence as certainty_views
from pages.parts import evidence as new_domain
from pages.parts.controls import SLIDERS, kernel_box, learner_box, ratio_slider, target_box
from pages.parts.frame import page
from pages.parts.links import choice
from pages.parts.scores import is_variant_of_cas

VIEWS = {
    "Scores": backtest_views.scores,
    "Ties": certainty_views.ties,
    "Classes": backtest_views.classes,
    "Accuracy estimate": backtest_views.estimate,
    "Source domains": backtest_views.source_count,
    "Graded shift": certainty_views.graded_shift,
    "New domain": new_domain.assessment,
}

# The estimate is from one score, and only CAS and its variants move with K, ε and the kernel.
score = st.query_params.get("score", "recommended")
fixed = score in SCORES.ours and not (score == "cas" or is_variant_of_cas(score))
settings = (*SLIDERS, kernel_box)
if fixed and st.query_params.get("view") == "Accuracy estimate":
    settings = (ratio_slider,)

with page("Evidence", sidebar=(target_box, learner_box, *settings)) as chosen:
    headline = st.container(gap="xsmall")
    VIEWS[choice(chosen, "view", "Evidence", list(VIEWS))](chosen, headline)
