"""The head of the Circuits page: why the class falls on a new domain."""

from contextlib import suppress

import streamlit as st

from cas_core.analysis.circuits.explanation import Explanation, explanation, worst_class
from cas_core.analysis.circuits.speaking import feature_effects
from cas_core.analysis.classes.drift import Drift
from cas_core.errors import Undefined
from cas_core.figures.restoring import restore_curves
from cas_core.figures.text import markdown_text
from cas_core.jobs.explaining import record_of, suspects
from cas_core.report import explanation_text, unit_cards
from cas_core.report.markup import message
from pages.parts.shell.advised import falling_domain
from pages.parts.shell.frame import mark_opened, section
from pages.parts.shell.links import change, hold, in_url, link
from pages.parts.shell.selection import Selection
from pages.parts.views.circuits import unit_sheet
from pages.parts.widgets.charts import chart
from pages.parts.widgets.new_domains import offer_features
from pages.parts.widgets.tables import number, percent, table
from pages.parts.widgets.text import finding, note

_CARDS_A_ROW, _ROWS = 3, 2


def head(chosen: Selection) -> bool:
    """Whether it opened the page. It steps aside for a comparison that a user has asked for."""
    st.html(f"<style>{unit_cards.STYLE}</style>")
    domain = falling_domain(chosen)
    if domain is None or chosen.other is not None or chosen.study.is_abridged:
        return False
    try:
        found = explanation(chosen.study, chosen.learner, domain, chosen.cls)
    except Undefined as missing:
        if not offer_features(chosen, "To say why a class falls, the study needs features."):
            note("Why it falls on <b>{}</b> is not known. {}", domain, message(missing))
        return False
    hold(**chosen.shown_cls)
    mark_opened()
    finding("{}", explanation_text.finding(found))
    if found.verdict == "no fall":
        _to_the_worst(chosen, found)
    else:
        _fall(chosen, found)
    st.html('<hr class="cas-rule">')
    return True


def _to_the_worst(chosen: Selection, found: Explanation) -> None:
    with suppress(Undefined):
        question = chosen.study, chosen.learner, found.domain
        worst = explanation(*question, worst_class(*question))
        if worst.verdict != "no fall":
            link(chosen, "Circuits", markdown_text(f"Why {worst.name} falls"), cls=worst.name)


def _fall(chosen: Selection, found: Explanation) -> None:
    note("{}", explanation_text.changes(found))
    left, right = st.columns([2, 1], gap="medium")
    with right, st.container(gap=None):
        chart(restore_curves(found), "restore-test")
        note("{}", explanation_text.restoring(found))
    listing = st.query_params.get("listed") == "True"
    with left, st.container(gap="xsmall"):
        cards = st.container(gap="xsmall")
        note("{}", explanation_text.caveat(found))
        with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
            st.toggle(f"List all {len(found.units)} units", **in_url(chosen, "listed", listing))
            _to_its_circuit(chosen, found)
    with cards, section():  # last, because crops need the worker
        _cards(chosen, found)
    if listing:
        _list(chosen, found)
    for row in found.units[found.units["unit"] == st.query_params.get("why")].to_dict("records"):
        with st.container(border=True), section():
            _panel(chosen, found, row["unit"], row["sign"])


def _cards(chosen: Selection, found: Explanation) -> None:
    with unit_sheet.waiting_for_crops():
        shown = suspects(chosen.study, found, found.leading(_CARDS_A_ROW * _ROWS), images=True)
    for start in range(0, len(shown), _CARDS_A_ROW):
        for place, column in enumerate(st.columns(_CARDS_A_ROW)[: len(shown) - start], start):
            unit = shown[place].row["unit"]
            with column, st.container(key=f"cas-suspect-{place}", gap=None):
                st.html(unit_cards.suspect_card(found, shown[place]))
                label = markdown_text(f"Open {unit}")
                st.button(label, type="tertiary", on_click=_open, args=(chosen, unit))


def _to_its_circuit(chosen: Selection, found: Explanation) -> None:
    if found.domain not in chosen.pair and chosen.learner.has("effects", found.domain):
        with suppress(Undefined):
            drift = Drift(chosen.learner, chosen.setting, to=found.domain)
            first, second = drift.pair_of(found.cls, found.cls)
            label = markdown_text(f"Draw its circuit on {found.domain}")
            link(chosen, "Circuits", label, cls=found.name, first=first, second=second)


def _list(chosen: Selection, found: Explanation) -> None:
    columns = {
        "unit": "Unit",
        "share": percent("Share", "share"),
        "change": "Change",
        "speaks_for": "Supports",
        "source_mean": number("Mean in the sources"),
        "mean": number(f"Mean in {found.domain}"),
        "caption": "Caption",
        "automatic": st.column_config.CheckboxColumn("Automatic"),
    }
    units = record_of(chosen.study, found)["units"]
    table(units, "explanation", columns, lambda row: _open(chosen, row["unit"]))


def _panel(chosen: Selection, found: Explanation, unit: str, sign: int) -> None:
    unit_sheet.crops_view(chosen, unit, sign)
    words, figures = st.columns(2, gap="large")
    with words:
        unit_sheet.caption_note(chosen, unit, sign)
        with st.container(horizontal=True, gap="xsmall", wrap=False):
            unit_sheet.name_box(chosen, unit, "why-name")
            st.button("Close", on_click=_open, args=(chosen, None))
    with figures:
        effects = feature_effects(chosen.study, chosen.learner, unit)
        unit_sheet.effects_view(chosen, effects, [found.name], "feature-effects")


def _open(chosen: Selection, unit: str | None) -> None:
    change(chosen, why=unit)
