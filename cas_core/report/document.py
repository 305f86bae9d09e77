"""The report: one HTML file that needs no network and no Python."""

from collections.abc import Callable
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
from cas_core.report import cards, circuit_sections, evidence_sections, opening, unit_cards
from cas_core.report.markup import SHARED_STYLE, Markup, joined, markup, message, terms_in
from cas_core.report.rendering import PLOT_CONFIG, render
from cas_core.spec.measure import Setting
from cas_core.store.files import DamagedFile
from cas_core.study.damage import damage_notice


class Section(NamedTuple):
    title: str
    write: Callable[[Briefing, Setting], Markup]


_STYLES = (SHARED_STYLE, cards.STYLE, unit_cards.STYLE, map_grid.STYLE)


def report_html(briefing: Briefing, setting: Setting, *, images: bool) -> str:
    first_page = opening.first_page(briefing, images)
    sections = [
        (anchor, section.title, _content(section, briefing, setting))
        for anchor, section in _sections(images).items()
        if images or anchor != "Attention"
    ]
    page = render(
        "report.html",
        study=briefing.study,
        today=date.today(),
        version=version("cas-dashboard"),
        opening=first_page,
        sections=sections,
        terms=terms_in(joined([first_page, *(content for *_, content in sections)])),
        damage=message(damage_notice(briefing.study) or ""),  # only now is it all known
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
    circuits = partial(circuit_sections.circuit_diffs, images=images)
    return {
        "Method": Section("The method", lambda briefing, _: opening.method(briefing, images)),
        "Ranking": Section("The models", evidence_sections.models),
        "Accuracy": Section("Accuracy on held-out domains", evidence_sections.accuracy),
        "Drift": Section("Which classes change between domains", circuit_sections.heatmaps),
        "Circuits": Section("What changes inside the model", circuits),
        "Attention": Section("Where the model looks", circuit_sections.attention),
        "Evidence": Section("The back-test", evidence_sections.back_test),
        "Settings": Section("Settings and limits", evidence_sections.settings),
    }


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
