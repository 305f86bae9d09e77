"""The report: one HTML file that needs no network and no Python."""

from collections.abc import Callable
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from plotly.offline import get_plotlyjs

from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import Undefined
from cas_core.figures import map_grid
from cas_core.figures.circuit_scene import library_script, view_script, view_style
from cas_core.report import advice, cards, circuit_sections, evidence_sections
from cas_core.report.blocks import caption
from cas_core.report.cards import Card, View
from cas_core.report.markup import SHARED_STYLE, Markup, joined, markup, message
from cas_core.spec.measure import Setting
from cas_core.store.files import DamagedFile

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline';
  img-src data: blob:">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
<main>{body}</main>
{scripts}
</html>
"""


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


def report_html(briefing: Briefing, setting: Setting, *, images: bool) -> str:
    sections = {name: each for name, each in _SECTIONS.items() if images or name != "Attention"}
    contents = joined(markup('<a href="#{}">{}</a>', n, each.title) for n, each in sections.items())
    body = [_opening(briefing, setting), markup("<nav>{}</nav>", contents)]
    body += [_section(name, each, briefing, setting) for name, each in sections.items()]
    scripts = (get_plotlyjs(), library_script(), view_script() + _asset("report.js"))
    return _PAGE.format(
        title=markup("{} · CAS report", briefing.study.name),
        style="\n".join([SHARED_STYLE, map_grid.STYLE, view_style(), _asset("report.css")]),
        body=joined(body),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )


def _opening(briefing: Briefing, setting: Setting) -> Markup:
    study, today = briefing.study, date.today()
    notices = [markup('<p class="notice warning">{}</p>', x) for x in advice.warnings(briefing)]
    notices += map(_gap, advice.gaps(briefing))
    return markup(
        "<header><b>{}</b><span>{} · CAS dashboard {}</span></header>"
        '<h1>{}</h1><p class="lead">{} {}</p>{}<div class="cards">{}</div>',
        study.name,
        f"{today.day} {today:%B %Y}",
        version("cas-dashboard"),
        advice.verdict(briefing),
        advice.ties(briefing),
        advice.outlook(briefing),
        joined(notices),
        joined(_card(write(briefing, setting)) for write in cards.CARDS),
    )


def _gap(gap: advice.Gap) -> Markup:
    remedy = markup("To add that, run <code>{}</code>.", gap.run.command()) if gap.run else ""
    return markup('<p class="notice">{} {}</p>', gap.text, remedy)


def _card(card: Card) -> Markup:
    lines = (markup("<p>{}<br>{}</p>", _link(c.view, c.subject), c.text) for c in card.claims)
    opening = caption("{}", card.opening)
    return markup("<div><h3>{}</h3>{}{}</div>", card.title, opening, joined(lines))


def _link(view: View, text: str) -> Markup:
    return markup('<a href="#{}">{}</a>', view.page, text)


def _section(name: str, section: Section, briefing: Briefing, setting: Setting) -> Markup:
    try:
        content = section.write(briefing, setting)
    except Undefined as missing:
        content = caption("{}", message(missing))
    except DamagedFile as damage:
        content = caption("The study's file {} is damaged.", damage.path.name)
    return markup('<section id="{}"><h2>{}</h2>{}</section>', name, section.title, content)


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
