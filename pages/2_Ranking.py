"""The learners of one pool in CAS order."""

import streamlit as st

from cas_core.analysis.models.heads import UNEVEN_HEADS, have_uneven_heads
from cas_core.errors import Undefined
from cas_core.figures.ranking import accuracy_scatter
from cas_core.report.markup import counted, message
from pages.parts.shell.activity import offer_more
from pages.parts.shell.controls import COMPARISON, SLIDERS, learner_box, target_box
from pages.parts.shell.frame import finish_frame, page, section
from pages.parts.shell.links import change, choice, link
from pages.parts.views.ranking.table import (
    cautioned,
    failures,
    filtered,
    side_by_side,
    table_view,
    ties,
)
from pages.parts.widgets.charts import chart
from pages.parts.widgets.rankings import (
    held_out_check,
    leader,
    ranked,
    ranking_chart,
    recommendation,
    why_unranked,
)
from pages.parts.widgets.text import finding, note, notice

VIEWS = {"Table": table_view, "Side by side": side_by_side}
SIDEBAR = (target_box, learner_box, *SLIDERS, *COMPARISON)

with page("Ranking", SIDEBAR, figures_first=True) as chosen:
    everyone = ranked(chosen)
    headline = st.container(gap="xsmall")
    rows = filtered(chosen, everyone)
    scored = rows["cas"].notna().any()
    with headline:
        if scored:
            finding("{}{}.", leader(rows), " among those shown" * (len(rows) < len(everyone)))
            note("{} {}", recommendation(chosen, rows), held_out_check(rows))
        elif rows.empty:
            finding("No [[learner]] passes these filters.")
        elif len(chosen.fold.sources) == 1:
            finding("There is no ranking: [[CAS]] needs two [[source]] domains, and here is one.")
            link(chosen, "Drift", "See the drift to the held-out domain, as a diagnosis")
        elif rows["source_accuracy"].isna().all() and not (rows["status"] == "failed").any():
            raise Undefined(why_unranked(rows))
        else:
            finding("No [[learner]] can be ranked at this setting.")
            note("{}", message(why_unranked(rows)))
            offer_more(chosen)

    if scored:
        bars, scatter = st.columns(2, gap="medium")
        with bars:
            ranking_chart(chosen, rows, height=380)
        with scatter:
            axis = "source_accuracy", "Source accuracy"
            if rows["target_accuracy"].notna().any():
                axis = "target_accuracy", f"Accuracy on held-out {chosen.fold.target}"
            figure = accuracy_scatter(rows, *axis, chosen.learner.id)
            chart(figure, "accuracy", lambda click: change(chosen, learner=click.custom), 380)

    finish_frame()
    verdict = st.container()
    if have_uneven_heads(x for x in chosen.pool.learners if x.id in set(rows["learner"])):
        with st.container(horizontal=True, vertical_alignment="center"):
            notice("{}", UNEVEN_HEADS)
            link(chosen, "Evidence", "Compare the scores", view="Scores")
    if len(rows):
        with section():
            VIEWS[choice(chosen, "view", "Details", list(VIEWS))](chosen, rows)
    cautioned(chosen, rows)
    failures(chosen)
    if others := len(chosen.fold.learners) - len(chosen.pool.learners):
        note(
            "This fold has {} in other [[pool|pools]], such as those at another [[r]]. "
            "Their CAS is not comparable: choose one in the sidebar to see its own ranking.",
            counted(others, "more learner"),
        )
    if everyone["cas"].count() > 1:
        with verdict, section():  # last, so that all else is on screen while it is computed
            ties(chosen)
