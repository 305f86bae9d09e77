"""The shipped examples: adding them to an empty workspace, and leading from one to another."""

import shlex
from threading import Lock

import streamlit as st

from cas_core.runs.examples import install_example
from cas_core.settings.requests import DIGITS_EXAMPLE, EXAMPLES, PACS_EXAMPLE, DownloadPacsRequest
from cas_core.study.workspace import Workspace
from pages.parts import activity
from pages.parts.links import link, may_start_runs, read_only
from pages.parts.selection import Selection
from pages.parts.widgets import note, notice

_DOWNLOAD = DownloadPacsRequest()
_installing = Lock()


def furnish(workspace: Workspace) -> None:
    """Add the examples to a workspace that has no study."""
    with _installing:
        if not (workspace.study_names() or read_only()):
            for name in EXAMPLES:
                install_example(workspace, name)


def introduce(chosen: Selection, page: str) -> None:
    """Say in the sidebar what an example is, and offer PACS with its pictures."""
    if not chosen.study.can_grow:
        note("A real study on PACS, shipped as numbers only.")
    if chosen.study.name in EXAMPLES:
        _way_to_pictures(chosen, page)
    elif chosen.study.name == _DOWNLOAD.study and page in ("Ranking", "Evidence"):
        _link_if_there(chosen, page, "More models, in numbers", PACS_EXAMPLE)


def numbers_only(chosen: Selection, page: str) -> None:
    """Draw what stands in for a view that needs images."""
    with st.container(horizontal=True, vertical_alignment="center"):
        notice("This example ships without images.")
        _link_if_there(chosen, page, "See this on the download", _DOWNLOAD.study)
        _link_if_there(chosen, page, "See this on the digits", DIGITS_EXAMPLE)


def rebuilding(chosen: Selection) -> None:
    """Say how the PACS example's models can be trained again."""
    note("With a copy of PACS, this trains all of its models again, in a few hours:")
    words = ["cas", "rebuild-example", "path/to/PACS", "--study", chosen.study.name]
    st.code(shlex.join(words), language=None, width="content")


def _way_to_pictures(chosen: Selection, page: str) -> None:
    workspace = chosen.workspace
    if workspace.study(_DOWNLOAD.study).exists():
        _link_if_there(chosen, page, "See PACS with its images", _DOWNLOAD.study)
    elif may_start_runs():
        note("See it on photos, paintings, cartoons and sketches.")
        st.button(
            "Download PACS",
            help="Fetches its images and ResNet-18 from the Hugging Face hub, about 240 MB. The "
            "models are trained and measured already, so the study opens within seconds.",
            type="primary",
            icon=":material/download:",
            on_click=_download,
            args=(workspace,),
        )


def _download(workspace: Workspace) -> None:
    activity.start(workspace, [_DOWNLOAD])
    st.query_params.from_dict({"study": _DOWNLOAD.study})


def _link_if_there(chosen: Selection, page: str, label: str, study: str) -> None:
    if chosen.workspace.study(study).exists():
        link(chosen, page, label, study=study, view=st.query_params.get("view"))
