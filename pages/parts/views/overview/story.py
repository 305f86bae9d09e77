"""The overview's first screen: the model to take, what fails, why, and what a repair gains."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import CasError
from cas_core.figures.text import markdown_text
from cas_core.report import advice, cards, why_card
from cas_core.report.gaps import gaps_of
from cas_core.report.markup import message
from pages.parts.shell.access import read_only
from pages.parts.shell.activity import offer
from pages.parts.shell.advised import on_its_class
from pages.parts.shell.links import link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import finding, heading, note, say

_LONGEST_CAUTION = 80


def verdict(focus: Selection, briefing: Briefing) -> None:
    with _leading_to(focus, "Ranking", "Why this model"):
        finding("{}", advice.verdict(briefing))


def sureness(focus: Selection, briefing: Briefing) -> None:
    page, label, changes = "Evidence", "The evidence", {}
    if briefing.domain and briefing.basis != "measured":
        page, label, changes = "Repair", "Measure it with a few labels", {"view": "Random sample"}
    elif briefing.evidence and not briefing.domain:
        tested = briefing.evidence[0].learners[0]
        changes = {"target": str(tested.target), "learner": tested.id}
    with _leading_to(focus, page, label, **changes):
        note("{}", advice.sureness(briefing, with_choice=False))


def cautions(briefing: Briefing) -> None:
    """However many they are, they take one line until it is opened."""
    if found := briefing.warnings:
        first = textwrap.shorten(found[0], _LONGEST_CAUTION, placeholder="…")
        label = markdown_text(first) + (f" (and {len(found) - 1} more)" if found[1:] else "")
        with st.expander(label, icon=":material/warning:", key="cas-cautions"):
            for each in found:
                say("{}", message(each))


def domains(focus: Selection, briefing: Briefing) -> None:
    with _leading_to(focus, "Data", "See each domain"):
        heading("{}", cards.domains_title(briefing))
    st.html(cards.domains_card(briefing))


def failures(focus: Selection, briefing: Briefing) -> None:
    """Each class is a link to its mistakes."""
    if not briefing.shown:
        heading("Weak classes")
        note("{}", advice.why_no_failures(briefing))
        if briefing.domain is None:
            note("Pick a domain or a folder above.")
        return
    with _leading_to(focus, "Mistakes", "See every mistake"):
        heading("{}", advice.failures_title(briefing))
    for place, weakness in enumerate(briefing.shown):
        with st.container(key=f"cas-linked-failure-{place}", gap=None):
            st.html(cards.failure_card(briefing, weakness))
            label = markdown_text(f"See the mistakes on {weakness.name}")
            link(focus, "Mistakes", label, cls=weakness.name, other=weakness.confused_with)


def why(focus: Selection, briefing: Briefing) -> None:
    """Without features there is no account of the fall, and the link leads to the circuits."""
    if found := why_card.featured_fall(briefing):
        on_it = on_its_class(focus, briefing)
        with _leading_to(on_it, "Circuits", "See the units and the restore test", cls=found.name):
            heading("{}", why_card.title(found))
        with st.spinner("Finding where its units fire"):
            glimpse = why_card.glimpse(briefing.study, found)
        st.html(glimpse)
    elif briefing.failures and briefing.learner.effects:
        with _leading_to(on_its_class(focus, briefing), "Circuits", "See the units it loses"):
            heading("Why {} fails", briefing.failures[0].name)
        note("Compare its [[circuit|circuits]].")


def repair(focus: Selection, briefing: Briefing) -> None:
    with _leading_to(focus, "Repair", "Go to the repair"):
        heading("{}", cards.repair_title(briefing))
    if not gaps(briefing) or briefing.learner.has("features", str(briefing.domain)):
        st.html(cards.repair_card(briefing))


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
                st.code(gap.run.command(), language=None, wrap_lines=True)
    return bool(found)


@contextmanager
def _leading_to(focus: Selection, page: str, label: str, **changes: object) -> Iterator[None]:
    """A line that ends in an arrow, which shows its `label` under the pointer or the focus."""
    key = f"cas-leading-{label}"
    with st.container(key=key, horizontal=True, vertical_alignment="center", wrap=False):
        yield
        link(focus, page, label, **changes)
