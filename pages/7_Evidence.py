"""How far the ranking can be trusted, on this study's own data."""

import streamlit as st

from pages.parts.shell.controls import COMPARISON, SLIDERS, learner_box, target_box
from pages.parts.shell.frame import page
from pages.parts.shell.links import choice
from pages.parts.views.evidence import backtest_views, certainty_views, new_domain

VIEWS = {
    "Scores": backtest_views.scores,
    "Ties": certainty_views.ties,
    "Classes": backtest_views.classes,
    "Accuracy estimate": backtest_views.estimate,
    "Source domains": backtest_views.source_count,
    "Graded shift": certainty_views.graded_shift,
    "New domain": new_domain.assessment,
}

with page("Evidence", sidebar=(target_box, learner_box, *SLIDERS, *COMPARISON)) as chosen:
    headline = st.container(gap="xsmall")
    VIEWS[choice(chosen, "view", "Evidence", list(VIEWS))](chosen, headline)
