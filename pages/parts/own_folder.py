"""The overview's form "Your own folder": new images, and perhaps a model with its sources."""

from pathlib import Path
from typing import Any

import streamlit as st

from cas_core.data.files import locate
from cas_core.display.text import message
from cas_core.errors import CasError
from cas_core.runs.assessing import assessment_requests, check_before_starting
from cas_core.settings.requests import EXAMPLES
from cas_core.study.workspace import study_name_like
from pages.parts import activity
from pages.parts.forms import reading_choices
from pages.parts.links import link, may_start_runs
from pages.parts.selection import Selection
from pages.parts.widgets import note, warning


def own_folder(chosen: Selection) -> None:
    """Draw the form, and start its assessment once all that can be checked at once is sound."""
    if not may_start_runs():
        return
    with st.popover("Your own folder", icon=":material/add:", type="tertiary"):
        note("See how a model does on new images. They need no labels, and nothing is trained.")
        with st.container(key="cas-own-folder"):
            flags = _fields(chosen)
            # Never disabled: a path that is typed reaches the page only with this click.
            if st.button("Assess it", type="primary") and flags is not None:
                _start(chosen, flags)
        link(chosen, "Runs", "Or train models on your own classes", view="New run")


def _fields(chosen: Selection) -> dict[str, Any] | None:
    """Draw the fields, and return them as the flags of `cas assess`, or None if one is refused."""
    has_models = chosen.study.can_grow and chosen.study.name not in EXAMPLES
    row = st.container(horizontal=True)
    typed = {
        "folder": row.text_input("A folder of new images", placeholder="/path/to/new-images"),
        "name": row.text_input("Name", placeholder="The folder's", width=140),
        "model": st.text_input(
            "A checkpoint",
            placeholder="This study's models" if chosen.study.can_grow else "/path/to/model.pt",
        ),
        "data": st.text_input(
            "The images that it was trained on",
            placeholder="This study's" if has_models else "/path/to/training-images",
            help="A folder for each class. With these, the checkpoint gets a study of its own.",
        ),
    }
    flags: dict[str, Any] = {
        name: text.strip(" \"'") for name, text in typed.items() if text.strip()
    }
    if place := flags.get("data") or flags.get("folder"):
        try:
            flags |= reading_choices(locate(place), "assess")
        except CasError as error:
            warning("{}", message(error))
            return None
    return flags


def _start(chosen: Selection, flags: dict[str, Any]) -> None:
    study = chosen.study.name
    if "data" in flags and "model" in flags:
        study = chosen.workspace.spelled(study_name_like(Path(flags["model"]).stem))
    try:
        if "folder" not in flags:
            raise CasError("Name the folder of new images.")
        if "data" in flags and "model" not in flags:
            raise CasError("Name the checkpoint that was trained on those images.")
        if study == chosen.study.name and not chosen.study.can_grow:
            raise CasError(
                "This example has no weights. Name a checkpoint and its training images."
            )
        requests = assessment_requests(flags | {"study": study})
        with st.spinner("Checking the images"):
            check_before_starting(chosen.workspace, requests)
    except CasError as error:
        warning("{}", message(error))
        return
    activity.start(chosen.workspace, requests)
    st.query_params.from_dict({"study": study})  # which opens on the latest assessed folder
    st.rerun()
