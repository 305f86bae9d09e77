"""The form for a new run, with its estimate."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import streamlit as st

from cas_core.jobs.execution.estimate import duration_words, hardware_words
from cas_core.jobs.execution.launch import start_run
from cas_core.jobs.execution.status import runs_of
from cas_core.jobs.preview import preview
from cas_core.spec.config import anchored, parse_config
from cas_core.spec.requests.adding import AddModelRequest
from cas_core.spec.requests.base import Request
from cas_core.spec.requests.shipped import DemoRequest
from cas_core.spec.requests.training import RunRequest
from cas_core.store.run_folder import Estimate
from cas_core.store.space import free_bytes, size_words
from cas_core.store.workspace import Workspace, study_name_like
from pages.parts.shell.frame import section
from pages.parts.views.data.scanning import describe, named_data, scanned_data
from pages.parts.views.runs.choices import checkpoint_choices, kept, pool_choices
from pages.parts.views.runs.requests import equivalents, show
from pages.parts.widgets.text import finding, heading, note, notice, say

_KINDS: dict[str, tuple[type[RunRequest | AddModelRequest], Callable[..., dict[str, Any]]]] = {
    "Train a pool": (RunRequest, pool_choices),
    "Add checkpoints": (AddModelRequest, checkpoint_choices),
}
_MORE = 'max_per_class = 200\nimage_size = 224\nscheduler = "tcp://host:8786"'


def new_run_form(workspace: Workspace) -> None:
    finding("Train a [[pool]] of models on your images, or add your own models.")
    form, summary = st.columns([3, 2], gap="large")
    with form:
        data, study = _data_and_study()
        found = st.container()
        label = st.segmented_control(
            "Models",
            list(_KINDS),
            default=next(iter(_KINDS)),
            required=True,
            label_visibility="collapsed",
            **kept("kind"),
        )
        kind, choose = _KINDS[str(label)]
        choices = st.container()
        more = st.expander("More settings").text_area(
            "Any other flag of the command, as TOML", placeholder=_MORE, height=100, **kept("more")
        )
    catalog, typed = None, {}
    with found, section():
        if data:
            typed = named_data(data) | {"study": study} | parse_config(more, kind, "More settings")
            catalog = scanned_data(workspace, anchored(typed, Path.cwd())).catalog
            describe(catalog)
    with choices:
        values = anchored(choose(catalog.domains if catalog else ()) | typed, Path.cwd())
    with summary, section():
        heading("Before it starts")
        if catalog is None:
            _before_data(workspace)
        elif values.get("checkpoint") == []:
            say("Name the checkpoints, and this side shows what measuring them takes.")
        else:
            request = kind.parse(**values)
            with st.spinner("Timing a few steps…"):
                estimate = preview(workspace, request, catalog)
            _offer(workspace, request, estimate)


def _data_and_study() -> tuple[str, str]:
    first, second = st.columns([2, 1])
    data = first.text_input(
        "Images",
        placeholder="A folder laid out as domain/class/image",
        help="On the machine that runs this dashboard. Split lists, a manifest, parquet files "
        "and hf://owner/name work too.",
        **kept("data"),
    ).strip()
    suggested = data and study_name_like(Path(data.strip("\"'")).stem)
    study = second.text_input(
        "Study",
        placeholder=suggested or "Its name",
        help="A new name starts a study. An existing one is added to.",
        **kept("study"),
    )
    return data, study.strip() or suggested


def _before_data(workspace: Workspace) -> None:
    say("Name a folder of images, and this side shows how long the run takes and what it stores.")
    if DemoRequest().study not in workspace.study_names():
        note("No images at hand? The demo draws digits in four styles, and downloads nothing.")
        st.button("Build the demo", on_click=lambda: show(start_run(workspace, DemoRequest())))


def _offer(workspace: Workspace, request: Request, estimate: Estimate | None) -> None:
    name = workspace.spelled(request.study)
    if estimate is None:
        notice("The study <b>{}</b> already holds all of this.", name)
    else:
        with st.container(horizontal=True):
            st.metric("Models", len(estimate.learners))
            st.metric("Time, about", duration_words(estimate.seconds))
            st.metric("Results, about", size_words(estimate.study_bytes))
        note(
            "From a few steps timed on {}. It caches up to {} more; the disk has {} free.",
            hardware_words(estimate),
            size_words(estimate.cache_bytes),
            size_words(free_bytes(workspace.path)),
        )
        if request.scheduler:
            notice("That is the time on this machine. The cluster's is given once it has started.")
        if any(run.active for run in runs_of(workspace, name)):
            notice("<b>{}</b> is running. This run will wait its turn.", name)
        elif name in workspace.study_names():
            notice("This adds to <b>{}</b>. What the study holds is kept.", name)
        st.button(
            "Start",
            type="primary",
            icon=":material/play_arrow:",
            help="The run goes on if you close this page or stop the dashboard.",
            on_click=lambda: show(start_run(workspace, request)),
        )
    equivalents([request])
