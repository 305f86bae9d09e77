"""Labels from a CSV file."""

import os
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from cas_core.errors import CasError
from cas_core.jobs.labelling import keep_label_file
from cas_core.report.markup import counted, message
from pages.parts.views.repair.state import RepairState
from pages.parts.widgets.text import note, warning

_FORMS = "label-forms"


def label_file_form(state: RepairState) -> None:
    note("A CSV file with the columns <code>path</code> and <code>class</code>.")
    # A new key empties the form.
    key = f"{state.study.name}-{state.domain}-{st.session_state.setdefault(_FORMS, 0)}"
    file = st.file_uploader("Labels", key=f"label-file-{key}", label_visibility="collapsed")
    random = st.checkbox(
        "Its images were drawn at random",
        key=f"label-file-random-{key}",
        help="Only then may their labels measure accuracy.",
    )
    if st.button("Keep these labels", disabled=file is None, type="primary") and file:
        try:
            count = _keep(state, file, random)
        except CasError as error:
            warning("{} No label was kept.", message(error))
            return
        st.session_state[_FORMS] += 1
        st.toast(f"Kept {counted(count, 'label')}.")
        st.rerun()


def _keep(state: RepairState, file: UploadedFile, random: bool) -> int:
    with TemporaryDirectory() as folder:
        suffix = PurePath(file.name).suffix
        path = Path(folder) / f"labels{suffix if suffix[1:].isalpha() else ''}"
        path.write_bytes(file.getvalue())
        try:
            return keep_label_file(state.study, state.parent, state.domain, path, random)
        except CasError as error:  # it names the copy
            said = str(error).replace(folder + os.sep, "").replace(path.name, file.name, 1)
            raise CasError(said) from error
