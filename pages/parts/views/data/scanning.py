"""The data that a form names: scanned, and described."""

from typing import Any

import streamlit as st

from cas_core.data.catalog import Catalog
from cas_core.jobs.planning.runs import read_data
from cas_core.report.markup import counted, listed
from cas_core.spec.requests.data import DataRequest
from cas_core.store.workspace import Workspace
from pages.parts.widgets.text import note


def scanned_catalog(workspace: Workspace, typed: dict[str, Any]) -> Catalog:
    """Scanned once for each choice of data, since every click reruns the page."""
    data = str(typed["data"])
    request = DataRequest.parse(
        **{name: typed[name] for name in typed.keys() & DataRequest.model_fields}
    )
    choice = (data, request.data_options())
    if st.session_state.get("scanned", (None,))[0] != choice:
        line = st.empty()

        def report(stage: str) -> None:
            line.text(stage)

        try:
            scanned = read_data(workspace, data, request, report)
        finally:
            line.empty()
        st.session_state["scanned"] = choice, scanned.catalog
    catalog: Catalog = st.session_state["scanned"][1]
    skipped = f" {counted(len(catalog.problems), 'file')} cannot be used." * bool(catalog.problems)
    note(
        "Found {} of {} in the [[domain|domains]] {}.{}",
        counted(len(catalog.images), "image"),
        counted(len(catalog.classes), "class", "classes"),
        listed(catalog.domains, 6),
        skipped,
    )
    return catalog
