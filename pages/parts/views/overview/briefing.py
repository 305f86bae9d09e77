"""The briefing on the overview."""

import streamlit as st

from cas_core.analysis.models.briefing import Briefing, briefing_of
from cas_core.analysis.models.choice import complete_fold
from cas_core.errors import CasError
from cas_core.figures.text import markdown_text
from cas_core.report import advice, cards
from cas_core.report.trial_table import trial_frame, trial_table
from pages.parts.shell.activity import offer
from pages.parts.shell.links import link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.tables import csv_button
from pages.parts.widgets.text import heading, note, notice, say, warning


def briefing_for(chosen: Selection) -> Briefing:
    """Of the fold that holds nothing out or, while there is none, of the chosen one."""
    return briefing_of(chosen.study, complete_fold(chosen.study) or chosen.fold)


def findings(chosen: Selection, briefing: Briefing) -> None:
    """All that follows the verdict: ties, what is missing, and the three cards."""
    say("{} {}", advice.ties(briefing), advice.outlook(briefing))
    for words in advice.warnings(briefing):
        warning("{}", words)
    for gap in advice.gaps(briefing):
        _offer(briefing, gap)
    for column, write in zip(st.columns(3, border=True), cards.CARDS, strict=True):
        with column.container(gap="xsmall"):
            _card(chosen, write(briefing, chosen.setting))


def trials(briefing: Briefing) -> None:
    if briefing.trials:
        heading("The back-test, domain by domain")
        note("Each row gives the advice without one domain, and then checks it on that domain.")
        with st.container(gap=None):
            st.html(trial_table(briefing))
            csv_button(trial_frame(briefing), "advice")


def _card(chosen: Selection, card: cards.Card) -> None:
    heading("{}", card.title)
    note("{}", card.opening)
    for claim in card.claims:
        with st.container(gap=None):
            link(chosen, claim.view.page, markdown_text(claim.subject), **claim.view.params)
            say("{}", claim.text)


def _offer(briefing: Briefing, gap: advice.Gap) -> None:
    try:
        briefing.study.image_root(briefing.fold.catalog)
    except CasError:
        notice("{} {}", gap.text, "Adding that needs the data set." if gap.run else "")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        notice("{}", gap.text)
        if gap.run:
            offer(briefing.study.workspace, [gap.run], gap.action)
