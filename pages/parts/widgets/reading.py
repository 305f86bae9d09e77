"""How data is read: a table's columns over its preview, a class map, and a window."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import streamlit as st

from cas_core.data.layouts.preview import first_table
from cas_core.data.layouts.tree import state_of
from cas_core.errors import CasError
from cas_core.spec.base import key_of
from cas_core.spec.dataset import NO_COLUMN, ROLES
from pages.parts.widgets.text import note

_ROWS_SHOWN = 4


class _Preview(NamedTuple):
    file: Path
    rows: pd.DataFrame
    found: dict[str, str]  # the heading of each role that needs no choice
    roles: tuple[str, ...]


def reading_choices(location: Path, form: str) -> dict[str, Any]:
    """The fields of a `ReadingRequest` that the user has set. `form` names the widgets."""
    preview = _preview(location, key_of(state_of(location)))
    choices: dict[str, Any] = {"column": _columns(preview, form) if preview else {}}
    with st.expander("Class names and deep images"):
        first, second = st.columns(2)
        choices["class_map"] = first.text_input(
            "Class map",
            placeholder="A file with rows like auto,car",
            help="Joins classes that the domains name differently.",
            key=f"{form}-class-map",
            persist_state="session",
        ).strip(" \"'")
        choices["window"] = second.text_input(
            "Window",
            placeholder="auto, full or 0,4095",
            help="The values of black and white in images of more than 8 bits.",
            key=f"{form}-window",
            persist_state="session",
        ).strip()
    return {name: value for name, value in choices.items() if value}


def _columns(preview: _Preview, form: str) -> dict[str, str]:
    note("The first rows of <b>{}</b>. Say which column gives what.", preview.file.name)
    st.dataframe(preview.rows, hide_index=True, row_height=28, alt="Table: preview")
    chosen = {}
    for role, place in zip(preview.roles, st.columns(len(preview.roles)), strict=True):
        chosen[role] = place.selectbox(
            role.capitalize(),
            list(dict.fromkeys([*preview.rows, *[NO_COLUMN] * (role != "path")])),
            index=None,
            placeholder=preview.found.get(role, "Not named"),
            # A choice belongs to one table.
            key=f"{form}-{role}-{key_of(str(preview.file), list(preview.rows))}",
            persist_state="session",
        )
    return {role: heading for role, heading in chosen.items() if heading}


@st.cache_data(max_entries=8, show_spinner=False)
def _preview(location: Path, state: str) -> _Preview | None:
    try:
        if not (table := first_table(location)):
            return None
        found, rows = table.columns, table.sheet.cells.head(_ROWS_SHOWN)
    except CasError:  # the scan names the cause
        return None
    if table.kind == "parquet":  # its images lie in its rows
        return _Preview(table.file, rows.drop(columns=found["path"]), found, ROLES[1:])
    return _Preview(table.file, rows, found, ROLES)
