"""The workspace's studies: rename one, delete one, or say where its images lie."""

import pandas as pd
import streamlit as st

from cas_core.jobs.locating import locate_images
from cas_core.jobs.studies import delete_study, list_studies, rename_study
from cas_core.report.markup import counted, message
from cas_core.store.space import size_words
from cas_core.store.workspace import Workspace
from pages.parts.shell.access import read_only
from pages.parts.shell.frame import section
from pages.parts.shell.links import bound
from pages.parts.views.runs.deleting import delete_parts
from pages.parts.widgets.tables import table
from pages.parts.widgets.text import finding, heading, note, say, warning

_UNKNOWN = "Say where they lie, to see and measure them."
_COLUMNS = {
    "study": "Study",
    "learners": "Models",
    "trained": "Trained",
    "size": "Size",
    "last_run": "Last run",
    "found": "Images",
    "domains": "Domains",
}


def study_list(workspace: Workspace) -> None:
    studies = list_studies(workspace)
    if studies.empty:
        finding("There is no study here yet.")
        return
    count, size = counted(len(studies), "study", "studies"), size_words(studies["bytes"].sum())
    finding("This workspace holds <b>{}</b> in {}.", count, size)
    shown = studies.assign(
        domains=studies["domains"].map(", ".join),
        size=studies["bytes"].map(size_words),
        found=studies["images"].map({True: "found", False: "not found"}),
    )
    table(shown[list(_COLUMNS)], "studies", _COLUMNS, lambda row: _choose(row["study"]), 5)
    if read_only():
        return
    names = studies["study"].tolist()
    name = asked if (asked := st.query_params.get("study")) in names else names[0]
    st.selectbox("Study", names, width=330, **bound("study", name, _choose))
    row = shown.set_index("study", drop=False).loc[name]
    if pd.notna(row["reason"]):
        warning("{}", message(row["reason"]))
    for column, part in zip(st.columns(3, border=True), (_locate, _rename, _delete), strict=True):
        with column, section():
            part(workspace, row)
    if pd.isna(row["reason"]):
        with section():
            delete_parts(workspace, str(name))
    derived = workspace.derived
    note(
        "The cache takes {} more, of at most {}. <code>cas cache --clear</code> empties it.",
        size_words(sum(derived.sizes().values())),
        size_words(derived.limit),
    )


def _choose(name: str | None) -> None:
    st.query_params.from_dict({"view": "Studies"} | ({"study": name} if name else {}))


def _asked(label: str, button: str, study: str, placeholder: str) -> str | None:
    """What was typed, once it has been submitted."""
    with st.form(f"{button}-{study}", border=False):
        typed = st.text_input(label, placeholder=placeholder, label_visibility="collapsed")
        return typed.strip() if st.form_submit_button(button) else None


def _locate(workspace: Workspace, study: pd.Series) -> None:
    heading("Its images")
    note("They are in place. If they move, say where to." if study["images"] else _UNKNOWN)
    if (folder := _asked("Folder", "Use this folder", study["study"], "A folder")) is not None:
        locate_images(workspace, study["study"], folder)
        st.rerun()


def _rename(workspace: Workspace, study: pd.Series) -> None:
    heading("Rename it")
    note("Links to the old name stop working.")
    if (new := _asked("New name", "Rename", study["study"], "A new name")) is not None:
        rename_study(workspace, study["study"], new)
        _choose(new)
        st.rerun()


def _delete(workspace: Workspace, study: pd.Series) -> None:
    name = study["study"]
    heading("Delete it")
    note("It goes for good, with {}. The images stay.", counted(study["learners"], "model"))
    typed = _asked("Name to confirm", "Delete", name, "Type its name to confirm")
    if typed == name:
        delete_study(workspace, name)
        _choose(None)
        st.rerun()
    elif typed is not None:
        say("Nothing was deleted. Type <b>{}</b> to confirm.", name)
