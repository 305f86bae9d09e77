"""Deleting some of a study's models, or of its assessed domains."""

from collections.abc import Callable, Sequence

import streamlit as st

from cas_core.jobs.deleting import assessed_in, delete_part, find_part, models_in
from cas_core.store.workspace import Workspace
from pages.parts.shell.frame import section
from pages.parts.widgets.text import heading, note, say


def delete_parts(workspace: Workspace, name: str) -> None:
    study = workspace.study(name)
    records, domains = models_in(study), assessed_in(study)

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
        _confirm(workspace, name, "domain", _picked("Assessed domains", name, domains, str))


def _picked(what: str, study: str, options: list[str], label: Callable[[str], str]) -> list[str]:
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
