"""The overview's first screen: what fails on the domain, and what can be done about it."""

import textwrap

import streamlit as st

from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import CasError
from cas_core.figures.text import markdown_text
from cas_core.report import advice, cards
from cas_core.report.gaps import gaps_of
from cas_core.report.markup import message
from pages.parts.shell.access import read_only
from pages.parts.shell.activity import offer
from pages.parts.shell.advised import on_its_class
from pages.parts.shell.links import link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import heading, note, say

_LONGEST_CAUTION = 80


def cautions(briefing: Briefing) -> None:
    """However many they are, they take one line until it is opened."""
    if found := briefing.warnings:
        first = textwrap.shorten(found[0], _LONGEST_CAUTION, placeholder="…")
        label = markdown_text(first) + (f" (and {len(found) - 1} more)" if found[1:] else "")
        with st.expander(label, icon=":material/warning:", key="cas-cautions"):
            for each in found:
                say("{}", message(each))


def domains(focus: Selection, briefing: Briefing) -> None:
    heading("{}", cards.domains_title(briefing))
    with st.container(key="cas-linked-domains", gap=None):
        st.html(cards.domains_card(briefing))
        link(focus, "Data", "See each domain")


def failures(focus: Selection, briefing: Briefing) -> None:
    """Each class is a link to its mistakes."""
    if not briefing.shown:
        heading("Weak classes")
        note("{}", advice.why_no_failures(briefing))
        if briefing.domain is None:
            note("Pick a domain above, or add a folder, to see what fails there.")
        return
    heading("{}", advice.failures_title(briefing))
    for place, weakness in enumerate(briefing.shown):
        with st.container(key=f"cas-linked-failure-{place}", gap=None):
            st.html(cards.failure_card(briefing, weakness))
            label = markdown_text(f"See the mistakes on {weakness.name}")
            link(focus, "Mistakes", label, cls=weakness.name, other=weakness.confused_with)


def repair(focus: Selection, briefing: Briefing) -> None:
    heading("{}", cards.repair_title(briefing))
    if gaps(briefing) and not briefing.learner.has("features", str(briefing.domain)):
        return
    st.html(cards.repair_card(briefing))
    if not focus.study.is_abridged:
        link(focus, "Repair", "See the repair" if briefing.repaired else "Go to the repair")


def questions(focus: Selection, briefing: Briefing) -> None:
    """Where the rest of the story is."""
    with st.container(horizontal=True, gap="medium", key="cas-questions"):
        if briefing.failures and briefing.learner.effects:
            why = markdown_text(f"Why {briefing.failures[0].name} fails")
            link(on_its_class(focus, briefing), "Circuits", why)
        if len(briefing.rivals) > 1:
            link(focus, "Ranking", "Why this model")
        if briefing.domain and briefing.basis != "measured":
            link(focus, "Repair", "Measure it with a few labels", view="Random sample")
        elif briefing.evidence:
            tested = briefing.evidence[0].learners[0]
            home = {"target": tested.target, "learner": tested.id} if not briefing.domain else {}
            link(focus, "Evidence", "The evidence", **home)


def track_record(briefing: Briefing) -> None:
    heading("How this advice fared")
    st.html(cards.trust_card(briefing.track_record))


def gaps(briefing: Briefing) -> bool:
    """Offer the runs that add what the study lacks, and say whether it lacks anything."""
    found = list(gaps_of(briefing))
    for gap in found:
        try:
            briefing.study.image_root(briefing.fold.catalog)
        except CasError:
            note("{} {}", gap.text, "Adding that needs the data set." if gap.run else "")
            continue
        note("{}", gap.text)
        if gap.run and not read_only():
            offer(briefing.study.workspace, [gap.run], gap.action)
            if briefing.domain is None:
                st.code(gap.run.command(), language=None)
    return bool(found)
