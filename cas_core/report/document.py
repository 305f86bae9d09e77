"""The report: one HTML file that needs no network and no Python.

Its first page is for a reader who reads no other. The sections behind it give the evidence, and
leave out what a study has no use for: one model has no ranking.
"""

from collections.abc import Callable, Iterator
from datetime import date
from importlib.metadata import version
from pathlib import Path

from plotly.offline import get_plotlyjs

from cas_core.attention.grid import GRID_STYLE
from cas_core.circuits.cards import UNIT_CARD_STYLE, story_html
from cas_core.circuits.drawing import library_script, view_script, view_style
from cas_core.circuits.explanation import Explanation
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
from cas_core.report import cards, sections
from cas_core.report.opening import opening_page
from cas_core.report.summary import Summary
from cas_core.settings.measurements import Setting
from cas_core.study.damage import damage_notice
from cas_core.study.files import DamagedFile

Writer = Callable[[Summary, Setting], Markup]


def report_html(summary: Summary, setting: Setting, *, images: bool) -> str:
    """Return the whole report. Without `images` it holds no picture and no attention map."""
    opening = opening_page(summary, setting, images)
    parts = [
        (anchor, title, _content(write, summary, setting))
        for anchor, title, write in _sections(summary, images)
    ]
    styles = [SHARED_STYLE, cards.CARD_STYLE, UNIT_CARD_STYLE, GRID_STYLE, view_style()]
    page = render(
        "report.html",
        study=summary.study,
        today=date.today(),
        version=version("cas-dashboard"),
        opening=opening,
        sections=parts,
        terms=terms_in(joined([opening, *(content for *_, content in parts)])),
        damage=message(damage_notice(summary.study) or ""),  # only now is it all known
        styles=[*styles, _asset("report.css")],
        scripts=[
            get_plotlyjs(),
            library_script(),
            view_script() + PLOT_CONFIG + _asset("report.js"),
        ],
    )
    return str(page)


def _sections(summary: Summary, images: bool) -> Iterator[tuple[str, str, Writer]]:
    """Yield each section's anchor, which is its page's name where it has one, title and writer."""
    yield "Method", "The method", sections.method
    if summary.domain in summary.study.assessed and sections.has_history(summary):
        yield "History", "From one assessment to the next", sections.history
    if summary.has_rivals:
        yield "Ranking", "The models", sections.models
    if summary.held_out_folds:
        yield "Accuracy", "Accuracy on held-out domains", sections.accuracy
    if fall := _featured_fall(summary):
        yield "Fall", f"Why {fall.name} falls", lambda *_: story_html(fall, images)
    if summary.learner.method:
        yield "Drift", "Which classes change between domains", sections.heatmaps
        yield "Circuits", "What changes inside the model", sections.circuit_diffs
    if images:
        yield "Attention", "Where the model looks", sections.attention
    if summary.fold.has_ranking and summary.held_out_folds:
        yield "Evidence", "The back-test", sections.back_test
    yield "Settings", "Settings and limits", sections.settings


def _featured_fall(summary: Summary) -> Explanation | None:
    try:
        return cards.featured_fall(summary)
    except Undefined:
        return None


def _content(write: Writer, summary: Summary, setting: Setting) -> Markup:
    try:
        return write(summary, setting)
    except Undefined as missing:
        reason = str(missing)
    except DamagedFile as damage:
        reason = f"The study's file {damage.path.name} is damaged."
    return markup('<p class="remark">{}</p>', message(reason))


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
