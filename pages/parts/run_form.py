"""The widgets that choose a pool or checkpoints. Values at their default stay out of a request.

A run's requests, as a command and as a TOML file.

The form for a new run, with its estimate.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import streamlit as st

from cas_core.data.saved_models import checkpoint_in
from cas_core.runs.jobs import unfinished
from cas_core.runs.plans import wanted_pool
from cas_core.runs.runner import start_run
from cas_core.settings.models import hub_repository
from cas_core.settings.names import REGULARIZERS
from cas_core.settings.objectives import OBJECTIVES, objective_label
from cas_core.settings.pools import learner_specs
from cas_core.settings.requests import (
    AddModelRequest,
    DemoRequest,
    Request,
    RunRequest,
    anchored,
    as_config,
    parse_config,
)
from cas_core.study.progress import RunFolder, runs_of
from cas_core.study.workspace import Workspace, study_name_like
from pages.parts.forms import describe, named_data, scanned_data
from pages.parts.frame import section
from pages.parts.widgets import finding, heading, note, notice, say

_BACKBONES = ("resnet18", "resnet50", "vit_base", "dinov2_small", "mixer", "convnext", "convnet")
_ANY_BACKBONE = "Type the name of any timm model, or owner/name on the Hugging Face hub."
_PRESETS = {"quick": "Quick, for a laptop", "paper": "The paper's recipe"}
_NO_DATA = "Choose the images first"


_DOWNLOAD = ":material/download:"
_MORE = 'max_per_class = 200\nimage_size = 224\nscheduler = "tcp://host:8786"'


def kept(name: str) -> dict[str, Any]:
    """Arguments that make a widget keep its value while another view is shown."""
    return {"key": f"new-{name}", "persist_state": "session"}


def pool_choices(domains: Sequence[str]) -> dict[str, Any]:
    first, second = st.columns([2, 1])
    targets = first.multiselect(
        "Held-out domains",
        domains,
        placeholder="None: train on every domain" if domains else _NO_DATA,
        help="Each is left out in turn, so that the ranking can be compared with real accuracy.",
        disabled=not domains,
        **kept("target"),
    )
    preset = second.selectbox(
        "Preset", list(_PRESETS), format_func=_PRESETS.__getitem__, **kept("preset")
    )
    first, second = st.columns([2, 1])
    objectives = first.pills(
        "Objectives",
        list(OBJECTIVES),
        default=OBJECTIVES.ours[:4],
        selection_mode="multi",
        format_func=objective_label,
        **kept("objective"),
    )
    backbones = second.multiselect(
        "Backbones",
        _BACKBONES,
        _BACKBONES[0],
        accept_new_options=True,
        help=_ANY_BACKBONE,
        **kept("backbone"),
    )
    first, second, third = st.columns(3)
    ratios = first.multiselect(
        "Adapter reduction (r)", (1, 2, 4, 8, 16, 32), 4, accept_new_options=True, **kept("ratio")
    )
    regularizers = second.multiselect("Regularizers", REGULARIZERS, "none", **kept("regularizer"))
    seeds = third.number_input("Seeds", 1, 20, help="Repeats of every model.", **kept("seeds"))
    return {
        "target": ("all",) if domains and len(targets) == len(domains) else tuple(targets),
        "backbone": () if backbones == [_BACKBONES[0]] else tuple(backbones),
        "objective": tuple(sorted(objectives, key=list(OBJECTIVES).index)) or ("erm",),
        "regularizer": () if regularizers == ["none"] else tuple(regularizers),
        "ratio": () if ratios == [4] else tuple(ratios),
        "seed": tuple(range(seeds)) if seeds > 1 else (),
        "preset": preset,
    }


def checkpoint_choices(domains: Sequence[str]) -> dict[str, Any]:
    files = st.text_area(
        "Checkpoints",
        placeholder="One a line: a file, a folder from save_pretrained, or owner/name on the hub",
        height=68,
        **kept("checkpoint"),
    )
    first, second = st.columns([3, 2])
    sources = first.multiselect(
        "Trained on",
        domains,
        placeholder="Needed, unless DomainBed saved them" if domains else _NO_DATA,
        disabled=not domains,
        **kept("trained-on"),
    )
    backbone = second.selectbox(
        "Backbone",
        _BACKBONES,
        index=None,
        placeholder="Needed for bare weights",
        accept_new_options=True,
        help=f"Leave it empty if the checkpoint names its architecture. {_ANY_BACKBONE}",
        **kept("architecture"),
    )
    outputs = st.text_input(
        "Classes, in the order of the outputs",
        placeholder="As the files say, or alphabetical",
        **kept("class-order"),
    )
    return {
        "checkpoint": [line.strip().strip('"') for line in files.splitlines() if line.strip()],
        "backbone": backbone,
        "trained_on": tuple(sources),
        "class_order": (outputs.strip(),) if outputs.strip() else (),
    }


def equivalents(requests: Sequence[Request]) -> None:
    command, config = st.tabs(["Command", "TOML file"])
    for number, request in enumerate(requests):
        command.code(request.command(), language=None, wrap_lines=True)
        with config:
            text, name = as_config(request), f"{request.verb}.toml"
            st.code(text, language="toml", wrap_lines=True)
            with st.container(horizontal=True, vertical_alignment="center"):
                st.download_button(
                    "Download", text, name, key=f"toml-{number}", on_click="ignore", icon=_DOWNLOAD
                )
                note("Then run <code>cas {} --config {}</code>.", request.verb, name)


def show(run: RunFolder) -> None:
    """Turn the page to a run. Call it from a callback."""
    params = st.query_params.to_dict() if st.query_params.get("study") == run.study else {}
    st.query_params.from_dict(params | {"view": "Progress", "study": run.study, "run": run.id})


_KINDS: dict[str, tuple[type[RunRequest | AddModelRequest], Callable[..., dict[str, Any]]]] = {
    "Train a pool": (RunRequest, pool_choices),
    "Add checkpoints": (AddModelRequest, checkpoint_choices),
}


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
            models = len(values.get("checkpoint", ()))
            for checkpoint in values.get("checkpoint", ()):
                if not hub_repository(checkpoint):
                    checkpoint_in(Path(checkpoint))
            if isinstance(request, RunRequest):
                folder = workspace.study(workspace.spelled(request.study))
                wanted = wanted_pool(folder, request, learner_specs(request), catalog)
                models = len(unfinished(folder, wanted))
            _offer(workspace, request, models)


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


def _offer(workspace: Workspace, request: Request, models: int) -> None:
    name = workspace.spelled(request.study)
    if not models:
        notice("The study <b>{}</b> already holds all of this.", name)
    else:
        st.metric("Models", models)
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
