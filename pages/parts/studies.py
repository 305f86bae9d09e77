"""The Runs page's list of studies: say where one's images lie, rename it, or delete from it."""

from collections.abc import Callable, Sequence
from threading import Lock

import pandas as pd
import streamlit as st

from cas_core.display.text import counted, listed, message
from cas_core.runs.locating import domains_not_found, locate_images
from cas_core.runs.managing import (
    assessed_in,
    delete_part,
    delete_study,
    find_part,
    list_studies,
    rename_study,
)
from cas_core.study.files import size_words
from cas_core.study.workspace import Workspace
from pages.parts.frame import section
from pages.parts.links import bound, read_only
from pages.parts.widgets import finding, heading, note, say, table, warning

_COLUMNS = {
    "study": "Study",
    "learners": "Models",
    "trained": "Trained",
    "size": "Size",
    "last_run": "Last run",
    "found": "Images",
    "domains": "Domains",
}

# A second click starts the page anew while the first is still deleting. It must wait, or it would
# draw what is about to go.
_one_at_a_time = Lock()


def study_list(workspace: Workspace) -> None:
    """Draw the workspace's studies, and what can be done with the chosen one."""
    with _one_at_a_time:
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
        if not read_only():
            _manage(workspace, studies.set_index("study", drop=False))


def _manage(workspace: Workspace, studies: pd.DataFrame) -> None:
    names, asked = studies["study"].tolist(), st.query_params.get("study")
    name = asked if asked in names else names[0]
    st.selectbox("Study", names, width=330, **bound("study", name, _choose))
    study = studies.loc[name]
    if pd.notna(study["reason"]):
        warning("{}", message(study["reason"]))
    for column, part in zip(st.columns(3, border=True), (_locate, _rename, _delete), strict=True):
        with column, section():
            part(workspace, study)
    if pd.isna(study["reason"]):
        with section():
            _delete_parts(workspace, str(name))
    derived = workspace.derived
    note(
        "The cache takes {} more, of at most {}. <code>cas cache --clear</code> empties it.",
        size_words(sum(derived.sizes().values())),
        size_words(derived.limit),
    )


def _choose(name: str | None) -> None:
    st.query_params.from_dict({"view": "Studies"} | ({"study": name} if name else {}))


def _submitted(label: str, button: str, study: str, placeholder: str) -> str | None:
    """Draw a form of one text box, and return its text once it has been submitted."""
    with st.form(f"{button}-{study}", border=False):
        typed = st.text_input(label, placeholder=placeholder, label_visibility="collapsed")
        return typed.strip() if st.form_submit_button(button) else None


def _locate(workspace: Workspace, study: pd.Series) -> None:
    name = study["study"]
    heading("Its images")
    if lost := domains_not_found(workspace, workspace.study(name)):
        note("Those of {} are not found. Say where they lie.", listed(lost))
    else:
        note("They are in place. If they move, say where to.")
    folder = _submitted("Folder", "Use this folder", name, "A folder")
    if folder is not None:
        locate_images(workspace, name, folder)
        st.rerun()


def _rename(workspace: Workspace, study: pd.Series) -> None:
    heading("Rename it")
    note("Links to the old name stop working.")
    new = _submitted("New name", "Rename", study["study"], "A new name")
    if new is not None:
        rename_study(workspace, study["study"], new)
        _choose(new)
        st.rerun()


def _delete(workspace: Workspace, study: pd.Series) -> None:
    name = study["study"]
    heading("Delete it")
    note("It goes for good, with {}. The images stay.", counted(study["learners"], "model"))
    typed = _submitted("Name to confirm", "Delete", name, "Type its name to confirm")
    if typed == name:
        delete_study(workspace, name)
        _choose(None)
        st.rerun()
    elif typed is not None:
        say("Nothing was deleted. Type <b>{}</b> to confirm.", name)


def _delete_parts(workspace: Workspace, name: str) -> None:
    study = workspace.study(name)
    records = study.learner_records()

    def label(model: str) -> str:
        record = records[model]
        return f"{model} (without {record.target})" if record and record.target else model

    left, right = st.columns([2, 1], border=True)
    with left, section():
        heading("Delete some models")
        untrained = [each for each in records if not study.learner(each).training_path.exists()]
        if untrained and st.checkbox(f"All that are not trained ({len(untrained)})"):
            _confirm(workspace, name, "learner", untrained)
        else:
            _confirm(workspace, name, "learner", _picked("Models", name, list(records), label))
    with right, section():
        heading("Delete an assessed domain")
        _confirm(workspace, name, "domain", _picked("Assessed domains", name, assessed_in(study)))


def _picked(
    what: str, study: str, options: list[str], label: Callable[[str], str] = str
) -> list[str]:
    return st.multiselect(
        what,
        options,
        format_func=label,
        placeholder=f"Choose {what.lower()}" if options else "There is none",
        disabled=not options,
        label_visibility="collapsed",
        key=f"delete-{what}-{study}",
    )


def _confirm(workspace: Workspace, study: str, kind: str, names: Sequence[str]) -> None:
    if not names:
        note("The rest of the study stays, and so do the images.")
        return
    part = find_part(workspace.study(study), **{kind: names})
    say("This removes {} for good.", part.words)
    # The key names what was on screen, so a click never deletes what has been added since.
    if st.button("Delete for good", key=f"delete-{study}-{part.words}"):
        delete_part(workspace, study, **{kind: names})
        st.rerun()
