"""The widgets that choose a pool or checkpoints. Values at their default stay out of a request."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from cas_core.spec.names import REGULARIZERS
from cas_core.spec.objectives import OBJECTIVES, objective_label

_BACKBONES = ("resnet18", "resnet50", "vit_base", "dinov2_small", "mixer", "convnext", "convnet")
_ANY_BACKBONE = "Type the name of any timm model, or owner/name on the Hugging Face hub."
_PRESETS = {"quick": "Quick, for a laptop", "paper": "The paper's recipe"}
_NO_DATA = "Choose the images first"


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
