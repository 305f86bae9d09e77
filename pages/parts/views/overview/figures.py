"""The overview's two figures, which follow the sidebar."""

from cas_core.figures.similarity import MOST_LEGIBLE
from cas_core.report.drift_text import drift_finding, passed_over
from cas_core.report.markup import message
from pages.parts.shell.activity import offer_more
from pages.parts.shell.links import link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.rankings import held_out_check, leader, ranked, ranking_chart, why_unranked
from pages.parts.widgets.similarity import similarity_map
from pages.parts.widgets.text import heading, note


def ranking_figure(chosen: Selection) -> None:
    heading("A second opinion, from circuits alone")
    rows = ranked(chosen)
    if rows["cas"].notna().any():
        unchecked = "CAS may not foretell accuracy, so the advice above does not rest on it."
        note("{}. {}", leader(rows), held_out_check(rows) if chosen.fold.target else unchecked)
        ranking_chart(chosen, rows, height=400)
        link(chosen, "Ranking", "See the whole ranking")
    elif len(chosen.fold.sources) == 1:
        note("With one [[source]] domain there is no [[CAS]], only a diagnosis of [[drift]].")
    else:
        note("{}", message(why_unranked(rows)))
        offer_more(chosen)


def drift_figure(chosen: Selection) -> None:
    heading("The circuits of {}", chosen.labels[chosen.learner.id])
    note("{} {}", drift_finding(chosen.drift), passed_over(chosen.drift))
    similarity_map(chosen, height=400)
    if len(chosen.classes) > MOST_LEGIBLE:
        note("The {} most notable of {} classes.", MOST_LEGIBLE, len(chosen.classes))
    if not chosen.drift.is_scored:
        note("A diagnosis on a [[held-out]] domain: no part of the score.")
    link(chosen, "Drift", "See why they drift")
