"""The report: one HTML file that needs no network and no Python."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from plotly.offline import get_plotlyjs

from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import Undefined
from cas_core.figures import map_grid
from cas_core.figures.circuit_scene import library_script, view_script, view_style
from cas_core.report import advice, cards, circuit_sections, evidence_sections, unit_cards, why_card
from cas_core.report.gaps import gaps_of
from cas_core.report.markup import SHARED_STYLE, Markup, markup, message
from cas_core.report.rendering import render
from cas_core.spec.measure import Setting
from cas_core.store.files import DamagedFile
from cas_core.study.damage import damage_notice


class Section(NamedTuple):
    title: str
    write: Callable[[Briefing, Setting], Markup]


# By the dashboard's page that each stands for, which is also its anchor.
_SECTIONS = {
    "Ranking": Section("The models", evidence_sections.models),
    "Drift": Section("Which classes change between domains", circuit_sections.heatmaps),
    "Circuits": Section("What changes inside the model", circuit_sections.circuit_diffs),
    "Attention": Section("Where the model looks", circuit_sections.attention),
    "Evidence": Section("The back-test", evidence_sections.back_test),
    "Settings": Section("Settings and limits", evidence_sections.settings),
}
_STYLES = (SHARED_STYLE, cards.STYLE, unit_cards.STYLE, map_grid.STYLE)


def report_html(briefing: Briefing, setting: Setting, *, images: bool) -> str:
    circuits = _SECTIONS["Circuits"]._replace(
        write=partial(circuit_sections.circuit_diffs, images=images)
    )
    page = render(
        "report.html",
        study=briefing.study,
        today=date.today(),
        version=version("cas-dashboard"),
        opening=_opening(briefing, images),
        sections=[
            (anchor, section.title, _content(section, briefing, setting))
            for anchor, section in (_SECTIONS | {"Circuits": circuits}).items()
            if images or anchor != "Attention"
        ],
        damage=message(damage_notice(briefing.study) or ""),  # only now is it all known
        styles=[*_STYLES, view_style(), _asset("report.css")],
        scripts=[get_plotlyjs(), library_script(), view_script() + _asset("report.js")],
    )
    return str(page)


def _opening(briefing: Briefing, images: bool) -> Markup:
    story = None
    with suppress(Undefined):  # the verdict gives the reason
        parts = {"advice": advice, "cards": cards, "why": why_card}
        story = render("story.html", briefing=briefing, images=images, **parts)
    return render(
        "opening.html", briefing=briefing, advice=advice, story=story, gaps=gaps_of(briefing)
    )


def _content(section: Section, briefing: Briefing, setting: Setting) -> Markup:
    try:
        return section.write(briefing, setting)
    except Undefined as missing:
        reason = str(missing)
    except DamagedFile as damage:
        reason = f"The study's file {damage.path.name} is damaged."
    return markup('<p class="remark">{}</p>', message(reason))


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
