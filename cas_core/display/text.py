"""Users' text stays text: in Plotly's labels, in Markdown and in CSV files.

Sentences as HTML, for the pages and the report.

A template is trusted HTML in which `[[term]]` or `[[term|words]]` explains itself on hover. Each
`{}` takes a value, and values are escaped: pass users' text only as a value.

Fills in the Jinja files of `templates/`, in which `[[term]]` works as it does in `markup`.
"""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.ext import Extension
from markupsafe import Markup, escape

from cas_core.display.glossary import TERMS
from cas_core.display.theme import jpeg_url

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Streamlit rewrites these even when they are escaped: emoji, arrows, dashes and bare addresses.
_REWRITTEN = re.compile(r"(?<=:)(?=\S)|(?<=[-<>~])(?=[->=])|(?<=www)(?=\.)|(?<=\w)(?=@)", re.I)
_WORD_JOINER = "\u2060"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


SHARED_STYLE = Path(__file__).with_name("shared.css").read_text(encoding="utf-8")

_TERM = re.compile(r"\[\[(.+?)(?:\|(.+?))?]]")
_EXPLAINED = re.compile(r'<span class="cas-term" tabindex="0" data-tip="([^"]*)">([^<]*)</span>')


PLOT_CONFIG = Path(__file__).with_name("plot_config.js").read_text(encoding="utf-8")


def plotly_text(text: object, longest: int | None = None) -> str:
    """For a label or hover text, where Plotly would follow tags and fill in `%{…}`."""
    shown = str(text)
    if longest and len(shown) > longest:
        shown = shown[: longest - 1] + "…"
    return html.escape(shown, quote=False).replace("%{", "&#37;{").replace("$", "&#36;")


def markdown_text(text: object) -> str:
    """For anything that Streamlit renders as Markdown: labels, radio options, toasts, metrics."""
    return _PUNCTUATION.sub(r"\\\g<0>", _REWRITTEN.sub(_WORD_JOINER, str(text)))


def csv_bytes(table: pd.DataFrame) -> bytes:
    """A table without its index. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = table.astype(object).map(_inert).rename(columns=_inert)
    return safe.to_csv(index=False).encode("utf-8-sig")


def _inert(cell: object) -> object:
    runs = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if runs else cell


def markup(template: str, *values: object) -> Markup:
    return Markup(explained(template)).format(*values)


def explained(template: str) -> str:
    return _TERM.sub(_explanation, template)


def terms_in(page: str) -> list[tuple[Markup, Markup]]:
    """The words that explain themselves there, as first used, each with its explanation."""
    words = dict(reversed(_EXPLAINED.findall(page)))
    terms = [(Markup(text), Markup(tip)) for tip, text in words.items()]
    return sorted(terms, key=lambda term: term[0].lower())


def joined(parts: Iterable[str]) -> Markup:
    """Pieces of markup in a row. Empty ones are left out."""
    return Markup(" ").join(filter(None, parts))


def listed(names: Iterable[object], most: int = 4) -> Markup:
    """`a, b and c` in bold, or `a, b, c, d and 7 more`."""
    parts: list[str] = [markup("<b>{}</b>", name) for name in names]
    if len(parts) > most + 1:
        parts[most:] = [f"{len(parts) - most} more"]
    return Markup(" and ").join(filter(None, [Markup(", ").join(parts[:-1]), *parts[-1:]]))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def message(error: Exception | str) -> Markup:
    """An error's line as a value, with its `commands` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(error))))


def _explanation(term: re.Match[str]) -> str:
    explanation = escape(TERMS[term[1]])
    return (
        f'<span class="cas-term" tabindex="0" data-tip="{explanation}">{term[2] or term[1]}</span>'
    )


class _Terms(Extension):
    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return explained(source)


_templates = Environment(
    loader=FileSystemLoader(sorted(Path(__file__).parents[1].glob("*/templates"))),
    extensions=[_Terms],
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.tests["missing"] = pd.isna
_templates.filters |= {
    "counted": counted,
    "jpeg_url": jpeg_url,
    "listed": listed,
    "markup": markup,
    "message": message,
    "quoted": quote,
    "number": lambda value, form: "–" if pd.isna(value) else format(value, form),
}


def render(template: str, **values: Any) -> Markup:
    return Markup(_templates.get_template(template).render(values))


def table(columns: Mapping[str, str], rows: Iterable[Sequence[object]]) -> Markup:
    """`columns` maps a heading's template to the format of its numbers, or to "" for text."""
    lines = [list(zip(row, columns.values(), strict=True)) for row in rows]
    return render("table.html", columns=columns, lines=lines)
