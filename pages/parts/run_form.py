"""The form for a new run, with its estimate."""

from pathlib import Path
from typing import Any

import streamlit as st

from cas_core.data.catalog import Catalog
from cas_core.data.locate import HUB, locate
from cas_core.jobs.estimate import duration_words
from cas_core.jobs.launch import start_run
from cas_core.jobs.planning import read_data, run_wishes
from cas_core.jobs.preview import preview
from cas_core.jobs.runs import runs_of
from cas_core.spec.config import anchored, parse_config
from cas_core.spec.names import OBJECTIVES, REGULARIZERS, objective_label
from cas_core.spec.orders import DataOrder, DemoOrder, Order, RunOrder
from cas_core.spec.pool import data_options
from cas_core.store.run_folder import Estimate
from cas_core.store.space import free_bytes, size_words
from cas_core.store.workspace import Workspace
from pages.parts.frame import section
from pages.parts.run_orders import equivalents, show
from pages.parts.text import counted, finding, heading, listed, note, notice, say

_BACKBONES = ("resnet18", "resnet50", "vit_base", "dinov2_small", "mixer", "convnext", "convnet")
_PRESETS = {"quick": "Quick: sized for a laptop", "paper": "The paper's recipe"}
_MORE = 'max_per_class = 200\nimage_size = 224\nscheduler = "tcp://host:8786"\nrecipe.steps = 300'


def new_run_form(workspace: Workspace) -> None:
    finding("Train a [[pool]] of [[learner|learners]] on your images, and take each apart.")
    form, summary = st.columns([3, 2], gap="large")
    with form:
        first, second = st.columns([2, 1])
        data = first.text_input(
            "Images",
            placeholder="A folder laid out as domain/class/image",
            help="On the machine that runs this dashboard. Split lists, a manifest, parquet files "
            "and hf://owner/name work too.",
            **_kept("data"),
        )
        study_slot, found, held_out = second.container(), st.container(), st.container()
        values = _pool_choices()
        more = st.expander("More settings").text_area(
            "Any other flag of the command, as TOML", placeholder=_MORE, height=120, **_kept("more")
        )
    suggested = Path(data.strip().strip("\"'")).stem if data.strip() else ""
    study = study_slot.text_input(
        "Study",
        placeholder=suggested or "Its name",
        help="A new name starts a study. An existing one is added to.",
        **_kept("study"),
    )
    catalog = None
    with found, section():
        if data.strip():
            values |= anchored(parse_config(more, RunOrder, "More settings"), Path.cwd())
            place = data.strip() if data.strip().lower().startswith(HUB) else str(locate(data))
            order = RunOrder.parse(**{"data": place, "study": study.strip() or suggested} | values)
            catalog = _catalog(workspace, order.data, order)
    with held_out:
        targets = _targets(catalog)
    with summary, section():
        if catalog is None:
            _before_data(workspace)
            return
        order = order.replace(target=targets) if targets else order
        with st.spinner("Measuring this machine…"):
            estimate = preview(workspace, order, run_wishes(order)(catalog), catalog)
        _offer(workspace, order, estimate)


def _kept(name: str) -> dict[str, Any]:
    return {"key": f"new-{name}", "persist_state": "session"}


def _pool_choices() -> dict[str, Any]:
    """The order's values, less those that are the default anyway."""
    first, second = st.columns([1, 2])
    backbones = first.multiselect(
        "Backbones",
        _BACKBONES,
        _BACKBONES[0],
        accept_new_options=True,
        help="Type any other name of a timm ResNet, ViT, Mixer, VGG, MobileNet or ConvNeXt.",
        **_kept("backbone"),
    )
    objectives = second.pills(
        "Objectives",
        OBJECTIVES,
        default=OBJECTIVES[:4],
        selection_mode="multi",
        format_func=objective_label,
        **_kept("objective"),
    )
    first, second, third = st.columns(3)
    ratios = first.multiselect(
        "Adapter ratios r", (1, 2, 4, 8, 16, 32), 4, accept_new_options=True, **_kept("ratio")
    )
    regularizers = second.multiselect("Regularizers", REGULARIZERS, "none", **_kept("regularizer"))
    seeds = third.number_input("Seeds", 1, 20, help="Repeats of every learner.", **_kept("seeds"))
    preset = st.radio(
        "Preset",
        list(_PRESETS),
        format_func=_PRESETS.__getitem__,
        horizontal=True,
        **_kept("preset"),
    )
    return {
        "backbone": () if backbones == [_BACKBONES[0]] else tuple(backbones),
        "objective": tuple(sorted(objectives, key=OBJECTIVES.index)) or ("erm",),
        "regularizer": () if regularizers == ["none"] else tuple(regularizers),
        "ratio": () if ratios == [4] else tuple(ratios),
        "seed": tuple(range(seeds)) if seeds > 1 else (),
        "preset": preset,
    }


def _catalog(workspace: Workspace, data: str, order: DataOrder) -> Catalog:
    """Scanned once for each choice of data, since every click reruns the page."""
    choice = (data, data_options(order))
    if st.session_state.get("scanned", (None,))[0] != choice:
        line = st.empty()
        try:
            scanned = read_data(workspace, data, order, lambda stage: line.text(stage) and None)
        finally:
            line.empty()
        st.session_state["scanned"] = choice, scanned.catalog
    catalog: Catalog = st.session_state["scanned"][1]
    skipped = f" {counted(len(catalog.problems), 'file')} cannot be used." * bool(catalog.problems)
    note(
        "Found {} of {} in the [[domain|domains]] {}.{}",
        counted(len(catalog.images), "image"),
        counted(len(catalog.classes), "class", "classes"),
        listed(catalog.domains, 6),
        skipped,
    )
    return catalog


def _targets(catalog: Catalog | None) -> tuple[str, ...]:
    domains = catalog.domains if catalog else ()
    chosen = st.multiselect(
        "Held-out domains",
        domains,
        placeholder="None: train on every domain" if catalog else "Choose the images first",
        help="Each is left out in turn, so that the ranking can be held against real accuracy.",
        disabled=catalog is None,
        **_kept("target"),
    )
    return ("all",) if domains and len(chosen) == len(domains) else tuple(chosen)


def _before_data(workspace: Workspace) -> None:
    heading("Before it starts")
    say("Name a folder of images, and this side shows how long the run takes and what it stores.")
    if DemoOrder().study not in workspace.study_names():
        note("No images at hand? The demo draws digits in four styles, and downloads nothing.")
        st.button("Build the demo", on_click=lambda: show(start_run(workspace, DemoOrder())))


def _offer(workspace: Workspace, order: Order, estimate: Estimate | None) -> None:
    heading("Before it starts")
    name = workspace.spelled(order.study)
    if estimate is None:
        notice("The study <b>{}</b> already holds all of this.", name)
    else:
        with st.container(horizontal=True):
            st.metric("Learners", len(estimate.learners))
            st.metric("Time, about", duration_words(estimate.seconds))
            st.metric("Results, about", size_words(estimate.study_bytes))
        note(
            "On this machine ({} × {}), {}. It caches up to {} more; the disk has {} free.",
            estimate.workers,
            estimate.machine,
            "from the pace of its earlier runs" if estimate.measured else "as a first, rough guess",
            size_words(estimate.cache_bytes),
            size_words(free_bytes(workspace.path)),
        )
        if any(run.active for run in runs_of(workspace, name)):
            notice("<b>{}</b> is running. This run will wait its turn.", name)
        elif name in workspace.study_names():
            notice("This adds to <b>{}</b>. What the study holds is kept.", name)
        st.button(
            "Start",
            type="primary",
            icon=":material/play_arrow:",
            help="The run goes on if you close this page or stop the dashboard.",
            on_click=lambda: show(start_run(workspace, order)),
        )
    equivalents([order])
