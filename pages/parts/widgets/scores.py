"""The few scores that pages lead with, and the switch that shows the rest."""

import streamlit as st

from cas_core.analysis.models.scores import SCORES
from pages.parts.shell.links import bound, change
from pages.parts.shell.selection import Selection

# Each with its term in the glossary.
LEADING = {"cas": "CAS", "cas_fair": "fair CAS", "recommended": "recommended"}


def is_variant_of_cas(name: str) -> bool:
    return name.startswith("cas_") and name not in (*LEADING, *SCORES.plugins)


def more_scores(chosen: Selection) -> bool:
    wanted = st.query_params.get("scores") == "all"
    shown = bound("scores", wanted, lambda on: change(chosen, scores="all" if on else None))
    return st.toggle("More scores", **shown)
