"""The form for a new run: the images, then a pool to train or checkpoints to add.

Beside it stands what the run would do, with the same request as a command and as a TOML file. A
widget that is left as it was adds no flag.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import streamlit as st

from cas_core.data.catalog import Catalog
from cas_core.data.saved_models import checkpoint_in
from cas_core.display.text import counted, listed, message
from cas_core.runs.jobs import unfinished
from cas_core.runs.matching import StoredModels
from cas_core.runs.plans import wanted_pool
from cas_core.runs.runner import start_run
from cas_core.settings.backbones import hub_repository
from cas_core.settings.config import anchored, as_config, parse_config
from cas_core.settings.names import REGULARIZERS
from cas_core.settings.objectives import OBJECTIVES, objective_label
from cas_core.settings.plugins import admitted_factory
from cas_core.settings.pools import learner_specs
from cas_core.settings.requests import AddModelRequest, DemoRequest, Request, RunRequest
from cas_core.study.progress import RunFolder
from cas_core.study.workspace import Workspace, study_name_like
from pages.parts.activity import is_running
from pages.parts.forms import describe, named_data, scanned_data
from pages.parts.frame import section
from pages.parts.widgets import finding, heading, note, notice, say

_TRAIN, _ADD = "Train a pool", "Add checkpoints"
_BACKBONES = ("resnet18", "resnet50", "vit_base", "dinov2_small", "mixer", "convnext", "convnet")
_ANY_BACKBONE = "Type the name of any timm model, or owner/name on the Hugging Face hub."
_PRESETS = {"quick": "Quick, for a laptop", "paper": "The paper's recipe"}
_RATIOS = (1, 2, 4, 8, 16, 32)
_MORE = 'max_per_class = 200\nimage_size = 224\nscheduler = "tcp://host:8786"'


def new_run_form(workspace: Workspace) -> None:
    """Draw the form, and once it names good data, the button that starts its run."""
    finding("Train a [[pool]] of models on your images, or add your own models.")
    form, summary = st.columns([3, 2], gap="large")
    with form:
        data, study = _data_and_study()
        found = st.container()
        task = st.segmented_control(
            "Models",
            [_TRAIN, _ADD],
            default=_TRAIN,
            required=True,
            label_visibility="collapsed",
            **_kept("kind"),
        )
        choices = st.container()
        more = st.expander("More settings").text_area(
            "Any other flag of the command, as TOML", placeholder=_MORE, height=100, **_kept("more")
        )
    kind = RunRequest if task == _TRAIN else AddModelRequest
    catalog, typed = None, {}
    with found, section():
        if data:
            typed = named_data(data) | {"study": study} | parse_config(more, kind, "More settings")
            catalog = scanned_data(workspace, anchored(typed, Path.cwd())).catalog
            describe(catalog)
    with choices:
        choose = _pool_choices if task == _TRAIN else _checkpoint_choices
        values = anchored(choose(catalog.domains if catalog else ()) | typed, Path.cwd())
    with summary, section():
        heading("Before it starts")
        if catalog is None:
            _before_data(workspace)
        elif values.get("checkpoint") == []:
            say("Name the checkpoints, and this side shows what the run will do.")
        else:
            _offer(workspace, kind.parse(**values), catalog)


def show_run(run: RunFolder) -> None:
    """Turn the page to a run. Call it from a callback."""
    params = st.query_params.to_dict() if st.query_params.get("study") == run.study else {}
    st.query_params.from_dict(params | {"view": "Progress", "study": run.study, "run": run.id})


def equivalents(requests: Sequence[Request]) -> None:
    """Draw each request as a command, and as a TOML file to download."""
    command, config = st.tabs(["Command", "TOML file"])
    for number, request in enumerate(requests):
        command.code(request.command(), language=None, wrap_lines=True)
        with config:
            text, name = as_config(request), f"{request.verb}.toml"
            st.code(text, language="toml", wrap_lines=True)
            with st.container(horizontal=True, vertical_alignment="center"):
                st.download_button(
                    "Download",
                    text,
                    name,
                    key=f"toml-{number}",
                    on_click="ignore",
                    icon=":material/download:",
                )
                note("Then run <code>cas {} --config {}</code>.", request.verb, name)


def _kept(name: str) -> dict[str, Any]:
    """Return the arguments that make a widget keep its value while another view is shown."""
    return {"key": f"new-{name}", "persist_state": "session"}


def _data_and_study() -> tuple[str, str]:
    first, second = st.columns([2, 1])
    data = first.text_input(
        "Images",
        placeholder="A folder laid out as domain/class/image",
        help="On the machine that runs this dashboard. Split lists, a manifest, parquet files "
        "and hf://owner/name work too.",
        **_kept("data"),
    ).strip()
    suggested = study_name_like(Path(data.strip("\"'")).stem) if data else ""
    study = second.text_input(
        "Study",
        placeholder=suggested or "Its name",
        help="A new name starts a study. An existing one is added to.",
        **_kept("study"),
    )
    return data, study.strip() or suggested


def _chosen_domains(
    label: str, name: str, domains: Sequence[str], placeholder: str, explanation: str | None = None
) -> list[str]:
    """Draw a choice among domains, which outlasts a typo that takes the domains away."""
    key, chosen_key = f"new-{name}", f"new-{name}-chosen"
    chosen = st.session_state.get(chosen_key, [])
    st.session_state[key] = [domain for domain in chosen if domain in domains]
    picked = st.multiselect(
        label,
        domains,
        placeholder=placeholder if domains else "Choose the images first",
        help=explanation,
        disabled=not domains,
        key=key,
        on_change=lambda: st.session_state.update({chosen_key: st.session_state[key]}),
    )
    if domains and (absent := [domain for domain in chosen if domain not in domains]):
        notice("These images have no domain {}, which you had chosen.", listed(absent))
    return picked


def _pool_choices(domains: Sequence[str]) -> dict[str, Any]:
    first, second = st.columns([2, 1])
    with first:
        targets = _chosen_domains(
            "Held-out domains",
            "target",
            domains,
            "None: train on every domain",
            "Each is left out in turn, so that the ranking can be compared with real accuracy.",
        )
    preset = second.selectbox(
        "Preset", list(_PRESETS), format_func=_PRESETS.__getitem__, **_kept("preset")
    )
    first, second = st.columns([2, 1])
    objectives = first.pills(
        "Objectives",
        list(OBJECTIVES),
        selection_mode="multi",
        format_func=objective_label,
        **_kept("objective"),
    )
    backbones = second.multiselect(
        "Backbones",
        _BACKBONES,
        placeholder=_BACKBONES[0],
        accept_new_options=True,
        help=_ANY_BACKBONE,
        **_kept("backbone"),
    )
    first, second, third = st.columns(3)
    ratios = first.multiselect(
        "Adapter reduction (r)", _RATIOS, placeholder="4", accept_new_options=True, **_kept("ratio")
    )
    regularizers = second.multiselect(
        "Regularizers", REGULARIZERS, placeholder="none", **_kept("regularizer")
    )
    seeds = third.number_input("Seeds", 1, 20, help="Repeats of every model.", **_kept("seeds"))
    if not (objectives or backbones or ratios or regularizers):
        note("With none chosen, it trains ResNet-18 with every objective, and DINOv2-S with ERM.")
    return {
        "target": ("all",) if domains and len(targets) == len(domains) else tuple(targets),
        "backbone": tuple(backbones),
        "objective": tuple(name for name in OBJECTIVES if name in objectives),
        "regularizer": tuple(regularizers),
        "ratio": tuple(ratios),
        "seed": tuple(range(seeds)) if seeds > 1 else (),
        "preset": preset,
    }


def _checkpoint_choices(domains: Sequence[str]) -> dict[str, Any]:
    files = st.text_area(
        "Checkpoints",
        placeholder="One a line: a file, a folder from save_pretrained, or owner/name on the hub",
        height=68,
        **_kept("checkpoint"),
    )
    first, second = st.columns([3, 2])
    with first:
        sources = _chosen_domains("Trained on", "trained-on", domains, "Unless the files say")
    backbone = second.selectbox(
        "Backbone",
        _BACKBONES,
        index=None,
        placeholder="Needed for bare weights",
        accept_new_options=True,
        help=f"Leave it empty if the checkpoint names its architecture. {_ANY_BACKBONE}",
        **_kept("architecture"),
    )
    outputs = st.text_input(
        "Classes, in the order of the outputs",
        placeholder="As the files say, or alphabetical",
        **_kept("class-order"),
    ).strip()
    return {
        "checkpoint": [line.strip().strip('"') for line in files.splitlines() if line.strip()],
        "backbone": backbone,
        "trained_on": tuple(sources),
        "class_order": (outputs,) if outputs else (),
    }


def _before_data(workspace: Workspace) -> None:
    say("Name a folder of images, and this side shows what the run will do.")
    if DemoRequest().study not in workspace.study_names():
        note("No images at hand? The demo draws digits in four styles, and downloads nothing.")
        st.button("Build the demo", on_click=lambda: show_run(start_run(workspace, DemoRequest())))


def _offer(workspace: Workspace, request: RunRequest | AddModelRequest, catalog: Catalog) -> None:
    name = workspace.spelled(request.study)
    if isinstance(request, RunRequest):
        has_work = _describe_training(workspace, request, catalog)
    else:
        if request.factory:
            admitted_factory(request.factory)  # a visitor cannot name code, and is told so here
        for checkpoint in request.checkpoint:
            if not hub_repository(checkpoint):
                checkpoint_in(Path(checkpoint))  # a mistyped path is refused here, and not later
        say("It adds and measures <b>{}</b>.", counted(len(request.checkpoint), "model"))
        has_work = True
    if has_work:
        if is_running(workspace, name):
            notice("<b>{}</b> is running. This run will wait its turn.", name)
        elif name in workspace.study_names():
            notice("This adds to <b>{}</b>. What the study holds is kept.", name)
        st.button(
            "Start",
            type="primary",
            icon=":material/play_arrow:",
            help="The run goes on if you close this page or stop the dashboard.",
            on_click=lambda: show_run(start_run(workspace, request)),
        )
    equivalents([request])


def _describe_training(workspace: Workspace, request: RunRequest, catalog: Catalog) -> bool:
    """Say how many models a request has work for, and return whether there are any."""
    study = workspace.study(workspace.spelled(request.study))
    wanted = wanted_pool(study, request, learner_specs(request), catalog)
    if request.weights:  # only a worker can tell whether the study has models of these weights
        say("It trains up to <b>{}</b>.", counted(len(wanted), "model"))
        return True
    jobs = unfinished(study, wanted)
    if not jobs:
        notice("The study <b>{}</b> already holds all of this.", study.name)
        return False
    say("It trains or measures <b>{}</b>.", counted(len(jobs), "model"))
    if new := StoredModels(study).new_beside_old({each.id: each.record for each in wanted}):
        notice("{}", message(new.notice))
    return True
