"""Sentences on a page.

A template is trusted HTML in which `[[term]]` or `[[term|words]]` explains itself on hover. Each
`{}` takes a value, and values are escaped: pass users' text only as a value.
"""

import html
import re
from collections.abc import Iterable

import streamlit as st

from pages.parts.glossary import TERMS

_TERM = re.compile(r"\[\[(.+?)(?:\|(.+?))?]]")


class Markup(str):
    """HTML made by `markup`. As a value it is not escaped again."""


def markup(template: str, *values: object) -> Markup:
    explained = _TERM.sub(_explained, template)
    return Markup(explained.format(*map(_escaped, values)))


def listed(names: Iterable[object], most: int = 4) -> Markup:
    """`a, b and c` in bold, or `a, b, c, d and 7 more`."""
    parts: list[str] = [markup("<b>{}</b>", name) for name in names]
    if len(parts) > most + 1:
        parts[most:] = [f"{len(parts) - most} more"]
    return Markup(" and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]])))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def finding(template: str, *values: object) -> None:
    """The sentence that opens a page."""
    _write("h1", "cas-finding", template, values)


def heading(template: str, *values: object) -> None:
    _write("h2", "cas-heading", template, values)


def say(template: str, *values: object) -> None:
    _write("p", "cas-say", template, values)


def note(template: str, *values: object) -> None:
    _write("p", "cas-note", template, values)


def notice(template: str, *values: object) -> None:
    """Something to know, or the reason why a view is missing."""
    _write("p", "cas-notice", template, values)


def warning(template: str, *values: object) -> None:
    _write("p", "cas-notice cas-warning", template, values)


def message(error: Exception | str) -> Markup:
    """An error's line as a value, with its `commands` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(str(error))))


def _write(tag: str, style: str, template: str, values: tuple[object, ...]) -> None:
    st.html(f'<{tag} class="{style}">{markup(template, *values)}</{tag}>')


def _escaped(value: object) -> object:
    """Numbers stay numbers, so that `{:.2f}` works."""
    if isinstance(value, Markup) or hasattr(value, "__float__"):
        return value
    return html.escape(str(value))


def _explained(term: re.Match[str]) -> str:
    explanation = html.escape(TERMS[term[1]])
    return (
        f'<span class="cas-term" tabindex="0" data-tip="{explanation}">{term[2] or term[1]}</span>'
    )
