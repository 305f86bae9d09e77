"""One image at a time, and a class for it by one click."""

import time
from collections.abc import Callable

import pandas as pd
import streamlit as st

from cas_core.analysis.classes.label_choices import given_labels, likeliest, sample_lacks
from cas_core.analysis.classes.mistakes import mistakes_of
from cas_core.errors import CasError
from cas_core.figures.image_cards import asked_html
from cas_core.figures.text import markdown_text
from cas_core.report.markup import counted, message
from pages.parts.shell.access import read_only
from pages.parts.shell.links import bound, change
from pages.parts.views.repair.desk import Desk, Question
from pages.parts.views.repair.label_file import label_file_form
from pages.parts.views.repair.state import RepairState
from pages.parts.widgets.pictures import images_or_link
from pages.parts.widgets.tables import table
from pages.parts.widgets.text import heading, note, say, warning

WORTH, RANDOM = "Worth labelling", "Random sample"

_MOST_BUTTONS, _SUGGESTED = 16, 8
_PAUSE_SECONDS = 0.5
_NOT_KEPT = "label-not-kept"


def labelling_panel(state: RepairState) -> None:
    labels = given_labels(state.study, state.parent, state.domain)
    if read_only():
        heading("Labels")
        say("This study holds {} from its users.", counted(len(labels), "label"))
        note("This dashboard is read-only, so it takes no more.")
        return
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        heading("Label images")
        random = not state.is_labelled and _wants_random(state)
    _progress(state, random, labels)
    if problem := st.session_state.pop(_NOT_KEPT, None):
        warning("The label was not kept. {}", message(problem))
    with images_or_link(state.chosen, "Repair"):
        _ask(state, random)
    with st.expander("Labels from a file", type="compact"):
        label_file_form(state)
    if len(labels):
        _given(state, labels)


def wait_for_a_pause(state: RepairState) -> None:
    """While a user keeps labelling, Streamlit ends each run here, before the repair is fitted."""
    if _desk(state).just_changed:
        time.sleep(_PAUSE_SECONDS)
        _desk(state).just_changed = False  # an outdated run ends where it reads the session


def _desk(state: RepairState) -> Desk:
    desk: Desk = st.session_state.setdefault(f"desk-{state.study.name}-{state.domain}", Desk())
    return desk


def _wants_random(state: RepairState) -> bool:
    def choose(view: str) -> None:
        _desk(state).reopened = None
        change(state.chosen, view=view)

    random = st.query_params.get("view") == RANDOM
    shown = bound("view", RANDOM if random else WORTH, choose)
    st.segmented_control(
        "Images to label", [WORTH, RANDOM], required=True, label_visibility="collapsed", **shown
    )
    return random


def _progress(state: RepairState, random: bool, labels: pd.DataFrame) -> None:
    if state.is_labelled:
        note(
            "The domain has its own labels. A repair gets only those of the images that you label."
        )
    elif not random:
        note("These teach a repair most, and never count in a measurement.")
    elif lacking := sample_lacks(state.parent, state.domain, labels):
        left = counted(lacking, "more label" if labels["random"].any() else "label")
        note("After {}, the accuracy is measured. If in doubt, guess.", left)
    else:
        found = mistakes_of(state.study, state.parent, state.domain).outlook
        note(
            "By {}, {} is <b>{:.0%}</b> accurate ({:.0%} to {:.0%}). More will narrow that.",
            *(counted(found.images, "label"), state.model, found.accuracy, found.low, found.high),
        )


def _ask(state: RepairState, random: bool) -> None:
    desk = _desk(state)
    if questions := desk.questions(state, random):
        images = [each.image for each in questions]
        st.html(asked_html(state.pixels(images), state.rows(images)["path"].iloc[0]))
        _class_buttons(state, questions[0])
    else:
        say("No image is left to label.")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            "Undo",
            icon=":material/undo:",
            type="tertiary",
            disabled=not desk.answered,
            on_click=lambda: _keeping(lambda: desk.undo(state)),
        )
        # A sample that leaves out the hard images would flatter.
        if questions and not questions[0].random:
            st.button(
                "Skip",
                f"skip-{questions[0].image}",
                icon=":material/redo:",
                type="tertiary",
                on_click=desk.skip,
                args=(questions[0],),
            )


def _class_buttons(state: RepairState, question: Question) -> None:
    """Keys hold the image, so that a second click cannot fall on the next one unseen."""
    classes, image = state.parent.classes, question.image
    most = len(classes) if len(classes) <= _MOST_BUTTONS else _SUGGESTED

    def give(name: str | None) -> None:
        if name:
            _keeping(lambda: _desk(state).answer(state, question, name))

    offered = likeliest(state.study, state.parent, state.domain, image, most)
    with st.container(horizontal=True, gap="xsmall", key="cas-class-buttons"):
        for place, name in enumerate(offered):
            st.button(markdown_text(name), f"give-{image}-{place}", on_click=give, args=(name,))
    if most < len(classes):
        st.selectbox(
            "Another class",
            classes,
            index=None,
            placeholder=f"Or type any of the {len(classes)} classes",
            label_visibility="collapsed",
            **bound(f"give-{image}", None, give),
        )


def _keeping(write: Callable[[], None]) -> None:
    """A callback runs before the page, where an error would be a traceback."""
    try:
        write()
    except (CasError, OSError) as error:
        st.session_state[_NOT_KEPT] = str(error)


def _given(state: RepairState, labels: pd.DataFrame) -> None:
    def reopen(row: pd.Series) -> None:
        _desk(state).reopened = Question(int(str(row.name)), bool(row["random"]))

    with st.expander(f"Your {counted(len(labels), 'label')}", key="your-labels", type="compact"):
        note("Click one to change it.")
        columns = {"path": "Image", "class": "Class", "random": "Random"}
        table(labels, "labels", columns, reopen, visible_rows=6)
