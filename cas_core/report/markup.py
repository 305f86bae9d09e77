"""Sentences as HTML, for the pages and the report.

A template is trusted HTML in which `[[term]]` or `[[term|words]]` explains itself on hover. Each
`{}` takes a value, and values are escaped: pass users' text only as a value.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from markupsafe import Markup, escape

from cas_core.report.glossary import TERMS

SHARED_STYLE = Path(__file__).with_name("shared.css").read_text(encoding="utf-8")

_TERM = re.compile(r"\[\[(.+?)(?:\|(.+?))?]]")
_EXPLAINED = re.compile(r'<span class="cas-term" tabindex="0" data-tip="([^"]*)">([^<]*)</span>')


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
