"""The Ranking page's opening. It crowns CAS's first model only where CAS can be trusted."""

import pandas as pd
import streamlit as st

from cas_core.analysis.models.lead import Lead, lead_of, why_cas_misleads
from cas_core.errors import Undefined
from cas_core.report.advice import chosen_on
from cas_core.report.markup import Markup, counted, markup, message
from pages.parts.shell.activity import offer_more
from pages.parts.shell.advised import ranking_briefing, starred_id
from pages.parts.shell.links import link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import finding, note


def opening(chosen: Selection, rows: pd.DataFrame, everyone: pd.DataFrame) -> None:
    """`rows` are those of `everyone` that pass the filters. At least one has a CAS."""
    lead, whole = lead_of(rows), lead_of(everyone)
    doubt = why_cas_misleads(chosen.study, chosen.pool) if whole.ranked > 1 else None
    if doubt:
        finding("[[CAS]] is no guide to these {} models. {}", whole.ranked, _advice(chosen, rows))
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            note("{} {}", doubt, _held_out_check(lead))
            link(chosen, "Evidence", "Compare the scores", view="Scores")
    else:
        finding("{}", _leader(lead, whole))
        note("{} {}", _advice(chosen, rows, lead.first["learner"]), _held_out_check(lead))


def unranked(chosen: Selection, rows: pd.DataFrame) -> None:
    """In place of the `opening`, where no row has a CAS."""
    if rows.empty:
        finding("No model passes these filters.")
    elif len(chosen.fold.sources) == 1:
        finding("There is no ranking: [[CAS]] needs two [[source]] domains, and here is one.")
        link(chosen, "Drift", "See the drift to the held-out domain, as a diagnosis")
    else:
        reason = f"No model has a CAS. {rows['reason'].mode().iloc[0]}"
        if rows["source_accuracy"].isna().all() and not (rows["status"] == "failed").any():
            raise Undefined(reason)
        finding("No model can be ranked at this setting.")
        note("{}", message(reason))
        offer_more(chosen)


def _leader(lead: Lead, whole: Lead) -> Markup:
    label, cas, rank = lead.first[["label", "cas", "rank"]]
    if whole.ranked == 1:
        template = "<b>{}</b>, with a [[CAS]] of {:.3f}, is the only model ranked here."
        return markup(template, label, cas)
    if lead.ranked < whole.ranked:
        template = "Of those shown, <b>{}</b> has the highest [[CAS]], {:.3f}. It ranks {} of {}."
        return markup(template, label, cas, rank, whole.ranked)
    if lead.level == lead.ranked - 1:
        return markup("All {} models have the same [[CAS]], {:.3f}.", lead.ranked, cas)
    level = f", level with {counted(lead.level, 'other')}" if lead.level else ""
    template = "<b>{}</b> ranks first of {} models, with a [[CAS]] of {:.3f}{}."
    return markup(template, label, lead.ranked, cas, level)


def _advice(chosen: Selection, rows: pd.DataFrame, crowned: str | None = None) -> Markup:
    """The model to take, held against the one that the headline has `crowned`."""
    briefing, taken = ranking_briefing(chosen), starred_id(chosen)
    if taken is None:
        return Markup()
    if taken == crowned:
        return markup("It is the [[model to take]] too, {}.", chosen_on(briefing))
    where = ""
    if taken not in {each.id for each in chosen.pool.learners}:
        where = ", in another pool"
    elif taken not in set(rows["learner"]):
        where = ", which the filters hide"
    model = markup("[[model to take]] is <b>{}</b>{}", briefing.labels[taken], where)
    if crowned is None:
        return markup("The {}.", model)
    return markup("The advice disagrees: {}, the {}.", chosen_on(briefing), model)


def _held_out_check(lead: Lead) -> Markup:
    """How the first by CAS did on the held-out domain, well or badly."""
    first, best = lead.first, lead.most_accurate
    if best is None:
        return markup("There is no [[held-out]] accuracy to check this order against.")
    template = "<b>{}</b>, ranked {}, is {:.1%} accurate on [[held-out]] {}"
    opening = markup(template, *first[["label", "rank", "target_accuracy", "target"]])
    if lead.ranked == 1:
        return markup("{}.", opening)
    if best["target_accuracy"] == first["target_accuracy"]:
        return markup("{}, and none of the others shown does better.", opening)
    template = "{}; <b>{}</b>, ranked {}, does better with {:.1%}."
    return markup(template, opening, *best[["label", "rank", "target_accuracy"]])
