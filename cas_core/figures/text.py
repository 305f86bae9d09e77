"""Users' text stays text: in Plotly's labels, in Markdown and in CSV files."""

import html
import re

import pandas as pd

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Streamlit rewrites these even when they are escaped: emoji, arrows, dashes and bare addresses.
_REWRITTEN = re.compile(r"(?<=:)(?=\S)|(?<=[-<>~])(?=[->=])|(?<=www)(?=\.)|(?<=\w)(?=@)", re.I)
_WORD_JOINER = "\u2060"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
