"""The overview's first screen: what fails on the domain, and what can be done about it."""

import textwrap

import streamlit as st

from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import CasError
from cas_core.figures.text import markdown_text
from cas_core.report import advice, cards
from cas_core.report.markup import message
from pages.parts.shell.access import read_only
from pages.parts.shell.activity import offer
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


def domains(briefing: Briefing) -> None:
    heading("{}", cards.domains_title(briefing))
    st.html(cards.domains_card(briefing))


def failures(focus: Selection, briefing: Briefing) -> None:
    """Each class is a link to its mistakes."""
    if not briefing.shown:
        heading("Weak classes")
        note("{}", advice.why_no_failures(briefing))
        return
    heading("{}", advice.failures_title(briefing))
    for place, weakness in enumerate(briefing.shown):
        with st.container(key=f"cas-failure-{place}", gap=None):
            st.html(cards.failure_card(briefing, weakness))
            label = markdown_text(f"See the mistakes on {weakness.name}")
            link(focus, "Mistakes", label, cls=weakness.name, other=weakness.confused_with)


def repair(focus: Selection, briefing: Briefing) -> None:
    heading("{}", cards.repair_title(briefing))
    if focus.study.is_abridged:
        note("Not known here: a repair needs the images and the weights.")
    elif not gaps(briefing):
        st.html(cards.repair_card(briefing))
        link(focus, "Repair", "See the repair" if briefing.repaired else "Repair it")


def track_record(focus: Selection, briefing: Briefing) -> None:
    heading("How this advice fared")
    st.html(cards.trust_card(briefing.track_record))
    if briefing.evidence:
        tested = briefing.evidence[0].learners[0]
        link(focus, "Evidence", "See the back-test", target=tested.target, learner=tested.id)


def gaps(briefing: Briefing) -> bool:
    """Offer the runs that add what the study lacks, and say whether it lacks anything."""
    found = list(advice.gaps(briefing))
    for gap in found:
        try:
            briefing.study.image_root(briefing.fold.catalog)
        except CasError:
            note("{} {}", gap.text, "Adding that needs the data set." if gap.run else "")
            continue
        note("{}", gap.text)
        if gap.run and not read_only():
            offer(briefing.study.workspace, [gap.run], gap.action)
            st.code(gap.run.command(), language=None)
    return bool(found)
