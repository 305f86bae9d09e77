"""The report's first page, for a reader who reads no other, and how its figures were worked out.

The report: one HTML file that needs no network and no Python.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from plotly.offline import get_plotlyjs

from cas_core.attention.grid import GRID_STYLE
from cas_core.circuits.cards import UNIT_CARD_STYLE, story_html
from cas_core.circuits.drawing import library_script, view_script, view_style
from cas_core.display.text import (
    PLOT_CONFIG,
    SHARED_STYLE,
    Markup,
    joined,
    markup,
    message,
    render,
    terms_in,
)
from cas_core.errors import Undefined
from cas_core.estimates.class_report import FAILS_BELOW, FEWEST_OF_A_CLASS
from cas_core.report import cards
from cas_core.report import cards as why_card
from cas_core.report import sentences as advice
from cas_core.report.cards import featured_fall
from cas_core.report.sections import (
    accuracy,
    attention,
    back_test,
    circuit_diffs,
    heatmaps,
    models,
    settings,
)
from cas_core.report.sentences import gaps_of, how_it_was_chosen
from cas_core.report.summary import Summary
from cas_core.settings.measurements import Setting
from cas_core.study.damage import damage_notice
from cas_core.study.files import DamagedFile


def opening_page(summary: Summary, images: bool) -> Markup:
    story = None
    with suppress(Undefined):  # the verdict gives the reason
        story = _story(summary, images)
    return render(
        "opening.html", summary=summary, advice=advice, story=story, gaps=gaps_of(summary)
    )


def method(summary: Summary, images: bool) -> Markup:
    return render(
        "method.html",
        summary=summary,
        images=images,
        choice=how_it_was_chosen(summary),
        fails_below=FAILS_BELOW,
        fewest=FEWEST_OF_A_CLASS,
        gaps=gaps_of(summary),
    )


def _story(summary: Summary, images: bool) -> Markup:
    fall = featured_fall(summary)
    return render(
        "story.html",
        summary=summary,
        images=images,
        fall=fall,
        advice=advice,
        cards=cards,
        why=why_card,
        story_html=story_html,
    )


class Section(NamedTuple):
    title: str
    write: Callable[[Summary, Setting], Markup]


_STYLES = (SHARED_STYLE, cards.CARD_STYLE, UNIT_CARD_STYLE, GRID_STYLE)


def report_html(summary: Summary, setting: Setting, *, images: bool) -> str:
    first_page = opening_page(summary, images)
    sections = [
        (anchor, section.title, _content(section, summary, setting))
        for anchor, section in _sections(images).items()
        if images or anchor != "Attention"
    ]
    page = render(
        "report.html",
        study=summary.study,
        today=date.today(),
        version=version("cas-dashboard"),
        opening=first_page,
        sections=sections,
        terms=terms_in(joined([first_page, *(content for *_, content in sections)])),
        damage=message(damage_notice(summary.study) or ""),  # only now is it all known
        styles=[*_STYLES, view_style(), _asset("report.css")],
        scripts=[
            get_plotlyjs(),
            library_script(),
            view_script() + PLOT_CONFIG + _asset("report.js"),
        ],
    )
    return str(page)


def _sections(images: bool) -> dict[str, Section]:
    """By anchor, which is the name of the dashboard's page where there is one."""
    circuits = partial(circuit_diffs, images=images)
    return {
        "Method": Section("The method", lambda summary, _: method(summary, images)),
        "Ranking": Section("The models", models),
        "Accuracy": Section("Accuracy on held-out domains", accuracy),
        "Drift": Section("Which classes change between domains", heatmaps),
        "Circuits": Section("What changes inside the model", circuits),
        "Attention": Section("Where the model looks", attention),
        "Evidence": Section("The back-test", back_test),
        "Settings": Section("Settings and limits", settings),
    }


def _content(section: Section, summary: Summary, setting: Setting) -> Markup:
    try:
        return section.write(summary, setting)
    except Undefined as missing:
        reason = str(missing)
    except DamagedFile as damage:
        reason = f"The study's file {damage.path.name} is damaged."
    return markup('<p class="remark">{}</p>', message(reason))


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
