"""The button that makes a repair, and where to go with the result."""

import shlex

import streamlit as st

from cas_core.analysis.classes.repair import repairs_of
from cas_core.analysis.classes.repair_effect import has_newer_labels
from cas_core.errors import CasError
from cas_core.figures.text import markdown_text
from cas_core.jobs.model_file import model_file
from cas_core.jobs.repair import circuits_of, make_repair
from cas_core.report.markup import message
from cas_core.study.learner import Learner
from cas_core.study.reader import read_study
from pages.parts.shell import activity
from pages.parts.shell.access import read_only
from pages.parts.shell.links import change, link
from pages.parts.views.mistakes.comparison import COMPARE
from pages.parts.views.repair.state import RepairState
from pages.parts.widgets.text import note, warning

_MOST_EARLIER = 2


def actions(state: RepairState) -> None:
    is_open = not read_only()
    wanted = not state.made or has_newer_labels(state.study, state.made)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        asked = is_open and wanted and _button(state)
        if state.made:
            _onward(state, state.made)
        elif not earlier_repairs(state):
            what = "It is a new model, and the old one stays as it is."
            note(what if is_open else "This dashboard is read-only, so it makes no model.")
    if asked:
        _make(state)


def earlier_repairs(state: RepairState) -> bool:
    """Links to the latest ones, and whether there are any."""
    earlier = repairs_of(state.study, state.parent, state.domain)
    for each in earlier[:_MOST_EARLIER]:
        label = markdown_text(state.chosen.labels[each.id])
        link(state.chosen, "Repair", label, learner=each.id, domain=state.domain)
    return bool(earlier)


def _button(state: RepairState) -> bool:
    busy = activity.is_running(state.study.workspace, state.study.name)
    command = ["cas", "repair", state.study.name, state.domain, "--learner", state.parent.id]
    return st.button(
        "Repair again, with the new labels" if state.made else "Make the repaired model",
        help="A run is at work on this study." if busy else markdown_text(shlex.join(command)),
        disabled=busy,
        type="primary",
    )


def _make(state: RepairState) -> None:
    workspace = state.study.workspace
    try:
        with st.spinner("Fitting the model to the images"):
            made = make_repair(state.study, state.parent, state.domain)
    except CasError as error:
        warning("{}", message(error))
        return
    study = read_study(workspace, state.study.name)
    if request := circuits_of(study, study.learner(made)):
        activity.start(workspace, [request])
    change(state.chosen, learner=made, domain=state.domain)
    st.rerun()


def _onward(state: RepairState, made: Learner) -> None:
    chosen, parent = state.chosen, state.parent.id
    if made.folder.has_weights() and not read_only():
        command = ["cas", "export-model", state.study.name, made.id, "-o", "model.safetensors"]
        st.download_button(
            "Export the model",
            lambda: model_file(state.study, made),
            f"{made.id}.safetensors",
            help=f"For `cas_core.load_model`. The same as {markdown_text(shlex.join(command))}",
            on_click="ignore",
            icon=":material/download:",
        )
    link(chosen, "Mistakes", "See its mistakes", view=COMPARE, versus=parent)
    link(chosen, "Attention", "Where it looks", beside=parent, domain=state.domain)
    link(chosen, "Drift", "Its circuits")
    note("It has seen {}, so no ranking holds it.", state.domain)
