"""A data set that is no part of the study yet: how it is read, and its audit."""

from pathlib import Path

import pandas as pd
import streamlit as st

from cas_core.analysis.audit.copies import copies
from cas_core.data.reader import ImageReader
from cas_core.spec.config import anchored
from cas_core.spec.learner import Preprocessing
from cas_core.spec.requests.training import RunRequest
from cas_core.store.workspace import Workspace, study_name_like
from pages.parts.views.data import audit
from pages.parts.views.data.scanning import describe, named_data, scanned_data
from pages.parts.widgets.pictures import reading_images
from pages.parts.widgets.tables import table
from pages.parts.widgets.text import finding, heading, note

_SEEN = Preprocessing(size=128)


def other_data(workspace: Workspace) -> None:
    finding("See how a data set is read, and what is wrong with it, before training.")
    # These keys are the new-run form's, so what is settled here is settled there.
    data = st.text_input(
        "Images",
        placeholder="A folder, a table of images, or hf://owner/name",
        key="new-data",
        persist_state="session",
    ).strip()
    if not data:
        return
    typed = anchored(named_data(data), Path.cwd())
    scanned = scanned_data(workspace, typed | {"study": ""})
    catalog, reader = scanned.catalog, ImageReader(scanned.root, scanned.catalog.window)
    describe(catalog)
    heading("Images by class and domain")
    table(catalog.counts.T.reset_index(names=" "), "other-counts")

    def thumbnail(row: pd.Series) -> bytes:
        with reading_images():
            return reader.thumbnail(row["path"], _SEEN)

    audit.copied_images(copies([catalog]), [catalog], thumbnail)
    audit.thin([catalog])
    heading("Train on it")
    note("The form under Runs has these choices now. Once a model exists, it checks the labels.")
    request = RunRequest.parse(study=study_name_like(Path(typed["data"]).stem), **typed)
    st.code(request.command(), language=None, wrap_lines=True)
