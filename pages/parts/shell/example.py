"""The shipped example: the first thing that a new workspace shows, and its way to the demo."""

import shlex
from threading import Lock

import streamlit as st

from cas_core.jobs.planning.example import install_example
from cas_core.store.workspace import Workspace
from pages.parts.shell import activity
from pages.parts.shell.access import read_only
from pages.parts.shell.activity import DEMO
from pages.parts.shell.links import link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import note, notice

_installing = Lock()


def furnish(workspace: Workspace) -> None:
    """An empty workspace gets the example at once, and the demo in the background."""
    with _installing:
        if not (workspace.study_names() or read_only()):
            install_example(workspace)
            activity.start(workspace, [DEMO])


def introduce(chosen: Selection) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        note("A real study on PACS, shipped as numbers only.")
        _demo_link(chosen, "Overview", "A demo with images")
    if activity.is_running(chosen.workspace, DEMO.study):
        activity.poll(chosen.workspace, DEMO.study, lambda: False)


def numbers_only(chosen: Selection, page: str) -> None:
    """What stands in for a view that needs images."""
    with st.container(horizontal=True, vertical_alignment="center"):
        notice("This example ships without images or weights.")
        _demo_link(chosen, page, "See this on the digits demo")


def rebuilding(chosen: Selection) -> None:
    note("With a copy of PACS, this rebuilds it with images and maps, in a few hours:")
    words = ["cas", "rebuild-example", "path/to/PACS", "--study", chosen.study.name]
    st.code(shlex.join(words), language=None, width="content")


def _demo_link(chosen: Selection, page: str, label: str) -> None:
    workspace = chosen.workspace
    if workspace.study(DEMO.study).exists() or activity.is_running(workspace, DEMO.study):
        link(chosen, page, label, study=DEMO.study, view=st.query_params.get("view"))
    else:
        activity.offer(workspace, [DEMO], "Build the digits demo")
