"""What the forms that name a data set share: the choices of how to read it, and its scan.

A table gets a preview, with a box for each column's role. Every click reruns the page, so a scan is
kept until a choice or a file changes.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import streamlit as st

from cas_core.data.catalog import Catalog, Problem
from cas_core.data.files import HUB, locate, state_of
from cas_core.data.layouts import first_table
from cas_core.data.scan import Scanned
from cas_core.display.text import counted, listed
from cas_core.errors import CasError
from cas_core.runs.plans import read_data, reading_options
from cas_core.settings.base import key_of
from cas_core.settings.measurements import NO_COLUMN, ROLES
from cas_core.settings.requests import DataRequest
from cas_core.study.workspace import Workspace
from pages.parts.widgets import note, notice, table

_ROWS_SHOWN = 4

_downloaded = st.cache_data(ttl=600, show_spinner="Downloading…")(locate)


class _Preview(NamedTuple):
    file: Path
    rows: pd.DataFrame
    found: dict[str, str]  # the heading of each role that needs no choice
    roles: tuple[str, ...]


def reading_choices(location: Path, form: str) -> dict[str, Any]:
    """Draw the choices, and return the fields of a `ReadingRequest` that the user has set.

    `form` tells these widgets from those of another form.
    """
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
        headings = list(preview.rows) if role == "path" else [*preview.rows, NO_COLUMN]
        chosen[role] = place.selectbox(
            role.capitalize(),
            list(dict.fromkeys(headings)),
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
        table = first_table(location)
        if not table:
            return None
        found, rows = table.columns, table.sheet.cells.head(_ROWS_SHOWN)
    except CasError:  # the scan names the cause
        return None
    if table.kind == "parquet":  # its images lie in its rows
        return _Preview(table.file, rows.drop(columns=found["path"]), found, ROLES[1:])
    return _Preview(table.file, rows, found, ROLES)


def named_data(data: str) -> dict[str, Any]:
    """Return the fields of a request for this data, with the choices of how to read it."""
    is_on_hub = data.lower().startswith(HUB)
    location = _downloaded(data) if is_on_hub else locate(data)
    return {"data": data if is_on_hub else str(location)} | reading_choices(location, "new")


def scanned_data(workspace: Workspace, typed: dict[str, Any]) -> Scanned:
    """Return the scan of the data in a request's fields, and show its progress if it is new."""
    data = str(typed["data"])
    request = DataRequest.parse(
        **{name: typed[name] for name in typed.keys() & DataRequest.model_fields}
    )
    choice = data, reading_options(workspace, request)
    places = [Path(place) for place in (data, request.class_map) if place]
    earlier, state, scanned = st.session_state.get("scanned", (None, None, None))
    if earlier != choice or state != state_of(*places, scanned.root):
        line = st.empty()

        def report(stage: str) -> None:
            line.text(stage)

        before = state_of(*places)
        try:
            scanned = read_data(workspace, data, request, report)
        finally:
            line.empty()
        # What changed during the scan must count as changed.
        st.session_state["scanned"] = choice, state_of(scanned.root) | before, scanned
    found: Scanned = scanned
    return found


def describe(catalog: Catalog) -> None:
    """Say what a scan found, and which files it skipped."""
    note(
        "Found {} of {} in the [[domain|domains]] {}. {}",
        counted(len(catalog.images), "image"),
        counted(len(catalog.classes), "class", "classes"),
        listed(catalog.domains, 6),
        catalog.layout,
    )
    for remark in catalog.notes:
        notice("{}", remark)
    if catalog.problems:
        label = f"{counted(len(catalog.problems), 'file')} cannot be used"
        with st.expander(label, icon=":material/warning:"):
            skipped_table(catalog.problems, "skipped")


def skipped_table(problems: Sequence[Problem], name: str) -> None:
    """Draw the files that a scan skipped, each with its reason."""
    rows = pd.DataFrame(list(map(vars, problems)))
    table(rows, name, {"path": "File", "reason": "Why it was skipped"})
