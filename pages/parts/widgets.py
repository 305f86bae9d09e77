"""What every page is made of: sentences, and tables that download as CSV.

A sentence is a template and its values, as `cas_core.display.text` describes.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import streamlit as st

from cas_core.display.glossary import TERMS
from cas_core.display.text import csv_bytes, markup

_ROW_PIXELS = 32
_MOST_ROWS_SENT = 2000
_PERCENT = "%.1f%%"


def finding(template: str, *values: object) -> None:
    """Write the sentence that opens a page."""
    _write("h1", "cas-finding", template, values)


def heading(template: str, *values: object) -> None:
    """Write the heading of a part of a page."""
    _write("h2", "cas-heading", template, values)


def say(template: str, *values: object) -> None:
    """Write a paragraph."""
    _write("p", "cas-say", template, values)


def note(template: str, *values: object) -> None:
    """Write a remark in small print."""
    _write("p", "cas-note", template, values)


def notice(template: str, *values: object) -> None:
    """Write something to know, or the reason why a view is missing."""
    _write("p", "cas-notice", template, values)


def warning(template: str, *values: object) -> None:
    """Write a warning."""
    _write("p", "cas-notice cas-warning", template, values)


def _write(tag: str, style: str, template: str, values: tuple[object, ...]) -> None:
    st.html(f'<{tag} class="{style}">{markup(template, *values)}</{tag}>')


def table(
    rows: pd.DataFrame,
    name: str,
    columns: Mapping[str, Any] | None = None,
    on_pick: Callable[[pd.Series], None] | None = None,
    visible_rows: int = 10,
) -> None:
    """Show the `columns` (Streamlit's column settings) in their order; the download has them all.

    `name` names the file, and must be unique on the page. `on_pick` gets the row that is clicked.
    """
    key = f"table-{name}"

    def picked() -> None:
        if on_pick and (cells := st.session_state[key].selection.cells):
            on_pick(rows.iloc[cells[0][0]])

    with st.container(gap=None):
        st.dataframe(
            _shown(rows, columns),
            key=key,
            alt=f"Table: {name}",
            column_config=columns,
            hide_index=True,
            placeholder="–",
            row_height=_ROW_PIXELS,
            height="content"
            if len(rows) <= visible_rows
            else _ROW_PIXELS * (visible_rows + 1) + 16,
            on_select=picked if on_pick else "ignore",
            selection_mode="single-cell",
        )
        cut = len(rows) > _MOST_ROWS_SENT
        csv_button(rows, name, f"CSV of all {len(rows):,} rows" if cut else "CSV")


def csv_button(rows: pd.DataFrame, name: str, label: str = "CSV") -> None:
    """Draw a button that downloads a table."""
    file_button(label, lambda: csv_bytes(rows), f"{name}.csv", "text/csv", f"csv-{name}")


def file_button(
    label: str, content: Callable[[], bytes | str], file: str, kind: str, key: str | None = None
) -> None:
    """Draw a download button. The content is made only when it is clicked."""
    st.download_button(
        label,
        content,
        file,
        kind,
        key=key,
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def number(label: str, term: str | None = None, form: str = "%.2f") -> Any:
    """Return the settings of a column of numbers, which explains a glossary `term`."""
    return st.column_config.NumberColumn(
        label, help=term and TERMS[term], format=form, alignment="left"
    )


def percent(label: str, term: str | None = None) -> Any:
    """Return the settings of a column of fractions, which only the page shows in per cent."""
    return number(label, term, _PERCENT)


def _shown(rows: pd.DataFrame, columns: Mapping[str, Any] | None) -> pd.DataFrame:
    """Percentages are scaled here: Streamlit's own format cuts digits off rather than rounding."""
    shown = (rows[list(columns)] if columns else rows).head(_MOST_ROWS_SENT)
    for name, column in (columns or {}).items():
        if isinstance(column, dict) and (column.get("type_config") or {}).get("format") == _PERCENT:
            shown[name] = 100 * shown[name]
    return shown
