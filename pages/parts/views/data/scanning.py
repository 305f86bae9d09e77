"""The data that a form names: scanned, and described."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st

from cas_core.data.catalog import Catalog, Problem
from cas_core.data.layouts.tree import state_of
from cas_core.data.locate import HUB, locate
from cas_core.data.scan import Scanned
from cas_core.jobs.planning.runs import read_data, reading_options
from cas_core.report.markup import counted, listed
from cas_core.spec.requests.data import DataRequest
from cas_core.store.workspace import Workspace
from pages.parts.widgets.reading import reading_choices
from pages.parts.widgets.tables import table
from pages.parts.widgets.text import note, notice

_downloaded = st.cache_data(ttl=600, show_spinner="Downloading…")(locate)


def named_data(data: str) -> dict[str, Any]:
    """The fields of a request for this data, with the choices of how to read it."""
    is_on_hub = data.lower().startswith(HUB)
    location = _downloaded(data) if is_on_hub else locate(data)
    return {"data": data if is_on_hub else str(location)} | reading_choices(location, "new")


def scanned_data(workspace: Workspace, typed: dict[str, Any]) -> Scanned:
    """Scanned again only once the choice or a file has changed: every click reruns the page."""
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
    rows = pd.DataFrame(list(map(vars, problems)))
    table(rows, name, {"path": "File", "reason": "Why it was skipped"})
