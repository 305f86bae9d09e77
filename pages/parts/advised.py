"""The summary that a selection stands for, and the selection that follows a summary."""

from contextlib import suppress
from dataclasses import replace

import streamlit as st

from cas_core.circuits.head_units import head_units
from cas_core.errors import Undefined
from cas_core.ranking.choice import complete_fold
from cas_core.report.summary import Summary, summary_of
from cas_core.study.domains import default_domain, new_domains
from cas_core.study.pools import NO_TARGET
from pages.parts.selection import Selection, select


def overview_summary(chosen: Selection) -> Summary:
    study, asked = chosen.study, st.query_params.get("domain")
    if asked in new_domains(study):
        return summary_of(study, asked)
    if asked != NO_TARGET and (domain := default_domain(study, chosen.fold)):
        return summary_of(study, domain)
    return summary_of(study, None, (complete_fold(study) or chosen.fold).name)


def ranking_summary(chosen: Selection) -> Summary:
    """A ranking sees only the sources, unless the link is about a domain."""
    if chosen.chosen_domain and chosen.domain:
        return summary_of(chosen.study, chosen.domain)
    return summary_of(chosen.study, None, chosen.fold.name)


def starred_id(chosen: Selection) -> str | None:
    summary = ranking_summary(chosen)
    return summary.learner.id if summary.chosen_by else None


def following(chosen: Selection, summary: Summary) -> Selection:
    """On the summary's model and domain, with the setting kept."""
    params = {name: str(value) for name, value in chosen.setting.model_dump().items()} | {
        "target": summary.fold.name,
        "learner": summary.learner.id,
        "domain": summary.domain or NO_TARGET,
    }
    return select(chosen.study, params)


def on_its_class(focus: Selection, summary: Summary) -> Selection:
    """On the featured class, from the source whose circuit for it is least like the domain's.

    Its circuits are of the kind of unit that tracks recall better.
    """
    number = summary.featured or 0
    changes = {"cls": None if summary.featured is None else focus.classes[number]}
    with suppress(Undefined):
        if (drift := summary.drift(focus.setting)).to:
            changes["first"], changes["second"] = drift.pair_of(number, number)
    return select(focus.study, focus.changed(**changes)).in_units


def opened_on_advice(chosen: Selection) -> Selection:
    """What the overview's navigation leads to: the model that it advises.

    Until a user picks a held-out domain, a fold that learns from every domain stays chosen.
    """
    summary = overview_summary(chosen)
    if summary.domain in chosen.fold.sources and "domain" not in st.query_params:
        summary = ranking_summary(chosen)
        moved = chosen.changed(learner=summary.learner.id)
    else:
        domain = summary.domain or chosen.chosen_domain
        moved = chosen.changed(target=summary.fold.name, learner=summary.learner.id, domain=domain)
    if not summary.chosen_by:
        return chosen
    kept = {"r": st.query_params["r"]} if chosen.missing_ratio else {}
    return replace(select(chosen.study, moved | kept), stale=chosen.stale)


def falling_domain(chosen: Selection) -> str | None:
    """The new domain in a chosen pair of domains or, with no pair, the selection's own."""
    if chosen.chosen_pair is None:
        return chosen.domain
    return next((x for x in chosen.chosen_pair[::-1] if x not in chosen.fold.sources), None)


def opened_on_a_fall(chosen: Selection) -> Selection:
    """Return the selection on the class whose recall falls most, if the class is left open."""
    domain = falling_domain(chosen)
    if domain and chosen.chosen_class is None and chosen.shown_class is None:
        with suppress(Undefined):
            return replace(
                chosen, shown_class=head_units(chosen.study, chosen.learner, domain).worst_class
            )
    return chosen
