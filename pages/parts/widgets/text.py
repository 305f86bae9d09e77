"""Sentences on a page. `cas_core.report.markup` describes the templates."""

import streamlit as st

from cas_core.report.markup import markup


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


def _write(tag: str, style: str, template: str, values: tuple[object, ...]) -> None:
    st.html(f'<{tag} class="{style}">{markup(template, *values)}</{tag}>')
