"""The shipped examples: what a new workspace shows first, and the way to PACS's pictures."""

import shlex
from threading import Lock

import streamlit as st

from cas_core.jobs.shipped.examples import install_example
from cas_core.spec.requests.shipped import (
    DIGITS_EXAMPLE,
    EXAMPLES,
    PACS_EXAMPLE,
    DownloadPacsRequest,
)
from cas_core.store.workspace import Workspace
from pages.parts.shell import activity
from pages.parts.shell.access import read_only
from pages.parts.shell.links import PRESENT, link, modes
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import note, notice

_DOWNLOAD = DownloadPacsRequest()
_installing = Lock()


def furnish(workspace: Workspace) -> None:
    with _installing:
        if not (workspace.study_names() or read_only()):
            for name in EXAMPLES:
                install_example(workspace, name)


def introduce(chosen: Selection, page: str) -> None:
    """Says in the sidebar what an example is, and where to go from it."""
    if chosen.study.is_abridged:
        note("A real study on PACS, shipped as numbers only.")
        _way_to_pictures(chosen, page)
    elif chosen.study.name == DIGITS_EXAMPLE:
        _link_if_there(chosen, page, "Another example: PACS", PACS_EXAMPLE)


def numbers_only(chosen: Selection, page: str) -> None:
    """What stands in for a view that needs images."""
    with st.container(horizontal=True, vertical_alignment="center"):
        notice("This example ships without images.")
        _link_if_there(chosen, page, "See this on the download", _DOWNLOAD.study)
        _link_if_there(chosen, page, "See this on the digits", DIGITS_EXAMPLE)


def rebuilding(chosen: Selection) -> None:
    note("With a copy of PACS, this trains all of its models again, in a few hours:")
    words = ["cas", "rebuild-example", "path/to/PACS", "--study", chosen.study.name]
    st.code(shlex.join(words), language=None, width="content")


def _way_to_pictures(chosen: Selection, page: str) -> None:
    workspace = chosen.workspace
    if workspace.study(_DOWNLOAD.study).exists():
        _link_if_there(chosen, page, "See PACS with its images", _DOWNLOAD.study)
    elif not (read_only() or PRESENT in modes()):
        st.button(
            "Download PACS",
            help="Fetches its images from the Hugging Face hub (about 200 MB) and two backbones, "
            "and measures three models on them that are already trained.",
            on_click=_download,
            args=(workspace,),
        )


def _download(workspace: Workspace) -> None:
    activity.start(workspace, [_DOWNLOAD])
    st.query_params.from_dict({"study": _DOWNLOAD.study})


def _link_if_there(chosen: Selection, page: str, label: str, study: str) -> None:
    if chosen.workspace.study(study).exists():
        link(chosen, page, label, study=study, view=st.query_params.get("view"))
