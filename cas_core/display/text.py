"""Sentences as HTML, and the escaping that keeps users' text as text.

A template is trusted HTML, either a string for `markup` or a Jinja file in a package's `templates`
folder for `render`. In both, `[[term]]` or `[[term|words]]` explains a glossary term on hover, and
values are escaped. Pass users' text only as a value, never as part of a template.

Plotly's labels, Streamlit's Markdown and spreadsheets each interpret text in their own way, so each
has its own escaping function.
"""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.ext import Extension
from markupsafe import Markup, escape

from cas_core.display.glossary import TERMS
from cas_core.display.theme import jpeg_url

# The style of explained terms and tables, and Plotly's settings, for the pages and the report.
SHARED_STYLE = Path(__file__).with_name("shared.css").read_text(encoding="utf-8")
PLOT_CONFIG = Path(__file__).with_name("plot_config.js").read_text(encoding="utf-8")

_TERM = re.compile(r"\[\[(.+?)(?:\|(.+?))?]]")
_EXPLAINED = re.compile(r'<span class="cas-term" tabindex="0" data-tip="([^"]*)">([^<]*)</span>')
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Streamlit rewrites emoji codes, arrows, dashes and bare addresses even when they are escaped. An
# invisible word joiner at these places breaks them up.
_REWRITTEN = re.compile(r"(?<=:)(?=\S)|(?<=[-<>~])(?=[->=])|(?<=www)(?=\.)|(?<=\w)(?=@)", re.I)
_WORD_JOINER = "\u2060"
# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Count(int):
    """A whole number that has thousands separators unless its field names another format."""

    def __format__(self, form: str) -> str:
        return format(int(self), form or ",")


def markup(template: str, *values: object) -> Markup:
    """Return a template as HTML, with its terms explained and a value escaped into each `{}`.

    Whole numbers get thousands separators.
    """
    shown = [_Count(x) if type(x) is int or isinstance(x, np.integer) else x for x in values]
    return Markup(_explain_terms(template)).format(*shown)


def counted(number: float, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, such as "1 image" or "1,200 classes".

    An estimated count is rounded. Only an irregular noun needs `plural`.
    """
    count = round(number)
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or _regular_plural(noun)}"


def _regular_plural(noun: str) -> str:
    if noun.endswith(("s", "x", "ch", "sh")):
        return f"{noun}es"
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return f"{noun}s"


def points(share: float, form: str = ".1f") -> str:
    """Return a difference of two accuracies in points, such as "2.5 points"."""
    return f"{100 * share:{form}} points".replace("-", "−")


def listed(names: Iterable[object], most: int = 4) -> Markup:
    """Return names in bold as "a, b and c", or the first `most` of them and "7 more"."""
    parts: list[str] = [markup("<b>{}</b>", name) for name in names]
    if len(parts) > most + 1:
        parts[most:] = [f"{len(parts) - most:,} more"]
    if len(parts) < 2:
        return Markup().join(parts)
    return Markup("{} and {}").format(Markup(", ").join(parts[:-1]), parts[-1])


def joined(parts: Iterable[str]) -> Markup:
    """Return pieces of markup with spaces between them, leaving out the empty ones."""
    return Markup(" ").join(filter(None, parts))


def message(error: Exception | str) -> Markup:
    """Return an error's text as HTML, with the commands in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(error))))


def terms_in(page: str) -> list[tuple[Markup, Markup]]:
    """Return each explained term of some HTML, in the words of its first use, with its meaning."""
    first_words = dict(reversed(_EXPLAINED.findall(page)))
    terms = [(Markup(words), Markup(meaning)) for meaning, words in first_words.items()]
    return sorted(terms, key=lambda term: term[0].lower())


def _explain_terms(template: str) -> str:
    def explain(term: re.Match[str]) -> str:
        meaning, words = escape(TERMS[term[1]]), term[2] or term[1]
        return f'<span class="cas-term" tabindex="0" data-tip="{meaning}">{words}</span>'

    return _TERM.sub(explain, template)


class _TermsExtension(Extension):
    """Expands `[[term]]` in a Jinja file before it is compiled."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        """Return the file's source with its terms explained."""
        return _explain_terms(source)


_templates = Environment(
    loader=FileSystemLoader(sorted(Path(__file__).parents[1].glob("*/templates"))),
    extensions=[_TermsExtension],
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
    """Return the Jinja file of this name, from any package's `templates`, filled with `values`."""
    return Markup(_templates.get_template(template).render(values))


def table(columns: Mapping[str, str], rows: Iterable[Sequence[object]]) -> Markup:
    """Return an HTML table. `columns` maps each heading to its number format, or "" for text."""
    lines = [list(zip(row, columns.values(), strict=True)) for row in rows]
    return render("table.html", columns=columns, lines=lines)


def plotly_text(text: object, longest: int | None = None) -> str:
    """Return text for a label or hover box, where Plotly would follow tags and fill in `%{…}`."""
    shown = str(text)
    if longest and len(shown) > longest:
        shown = shown[: longest - 1] + "…"
    return html.escape(shown, quote=False).replace("%{", "&#37;{").replace("$", "&#36;")


def markdown_text(text: object) -> str:
    """Return text for whatever Streamlit renders as Markdown: labels, options, toasts, metrics."""
    return _PUNCTUATION.sub(r"\\\g<0>", _REWRITTEN.sub(_WORD_JOINER, str(text)))


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Return a table as CSV without its index. A cell that would run gets a leading apostrophe."""
    safe = table.astype(object).map(_not_a_formula).rename(columns=_not_a_formula)
    return safe.to_csv(index=False).encode("utf-8-sig")


def _not_a_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
