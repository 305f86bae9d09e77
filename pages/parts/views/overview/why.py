"""The overview's short account of why the weakest class falls."""

import streamlit as st

from cas_core.analysis.models.briefing import Briefing
from cas_core.figures.text import markdown_text
from cas_core.report import unit_cards, why_card
from pages.parts.shell.advised import on_its_class
from pages.parts.shell.links import link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import heading


def why(focus: Selection, briefing: Briefing) -> None:
    if found := why_card.featured_fall(briefing):
        heading("{}", why_card.title(found))
        with st.spinner("Finding where its units fire"):
            card = why_card.card(briefing.study, found, images=True)
        st.html(f"<style>{unit_cards.STYLE}</style>")
        st.html(card)
        label = markdown_text(f"See the units and the restore test for {found.name}")
        link(on_its_class(focus, briefing), "Circuits", label, cls=found.name)
