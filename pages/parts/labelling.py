"""One browser's labelling of one domain: what comes next, and what can be undone.

Labels from a CSV file.

One image at a time, and a class for it by one click.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from cas_core.attention.cards import asked_html
from cas_core.display.text import counted, markdown_text, message
from cas_core.errors import CasError
from cas_core.estimates.class_report import Ids
from cas_core.estimates.labels import (
    give_label,
    given_labels,
    keep_label_file,
    likeliest,
    random_sample,
    sample_lacks,
    worth_labelling,
)
from cas_core.estimates.mistakes import mistakes_of
from cas_core.study.labels import GivenLabel, read_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader
from pages.parts.links import bound, change, read_only
from pages.parts.pictures import images_or_link
from pages.parts.repair import RepairState
from pages.parts.widgets import heading, note, say, table, warning

SHOWN = 5
_BATCH = 15


_FORMS = "label-forms"


WORTH, RANDOM = "Worth labelling", "Random sample"

_MOST_BUTTONS, _SUGGESTED = 16, 8
_PAUSE_SECONDS = 0.5
_NOT_KEPT = "label-not-kept"


class Question(NamedTuple):
    image: int
    random: bool  # whether it was drawn at random


@dataclass
class Desk:
    """The labels themselves are in the study."""

    queues: dict[tuple[str, bool], list[int]] = field(default_factory=dict)  # by model and draw
    answered: list[tuple[Question, GivenLabel | None]] = field(default_factory=list)  # and before
    skipped: set[int] = field(default_factory=set)
    reopened: Question | None = None
    just_changed: bool = False

    def questions(self, state: RepairState, random: bool) -> list[Question]:
        """The next few. They are drawn a batch at a time, so that those in sight do come next."""
        given, key = read_labels(state.study.folder, state.domain), (state.parent.id, random)
        done = {i for i, x in given.items() if x.random} if random else {*given, *self.skipped}
        queue = [image for image in self.queues.get(key, ()) if image not in done]
        if len(queue) < SHOWN:
            draw: Callable[[StudyReader, Learner, str, int], Ids]
            draw = random_sample if random else worth_labelling
            drawn = draw(state.study, state.parent, state.domain, _BATCH + len(self.skipped))
            queue = list(dict.fromkeys([*queue, *(x for x in drawn.tolist() if x not in done)]))
        self.queues[key] = queue
        again = [self.reopened] if self.reopened else []
        waiting = [Question(x, random) for x in queue if not again or x != again[0].image]
        return [*again, *waiting][:SHOWN]

    def answer(self, state: RepairState, question: Question, name: str) -> None:
        before = read_labels(state.study.folder, state.domain).get(question.image)
        give_label(state.study, state.domain, question.image, name, question.random)
        self.answered.append((question, before))
        self.reopened, self.just_changed = None, True

    def undo(self, state: RepairState) -> None:
        if self.answered:
            question, before = self.answered.pop()
            name, random = (before.name, before.random) if before else (None, False)
            give_label(state.study, state.domain, question.image, name, random)
            self.reopened, self.just_changed = question, True

    def skip(self, question: Question) -> None:
        self.skipped.add(question.image)
        self.reopened = None


def label_file_form(state: RepairState) -> None:
    note("A CSV file with the columns <code>path</code> and <code>class</code>.")
    # A new key empties the form.
    key = f"{state.study.name}-{state.domain}-{st.session_state.setdefault(_FORMS, 0)}"
    file = st.file_uploader("Labels", key=f"label-file-{key}", label_visibility="collapsed")
    random = st.checkbox(
        "Its images were drawn at random",
        key=f"label-file-random-{key}",
        help="Only then may their labels measure accuracy.",
    )
    if st.button("Keep these labels", disabled=file is None, type="primary") and file:
        try:
            count = _keep(state, file, random)
        except CasError as error:
            warning("{} No label was kept.", message(error))
            return
        st.session_state[_FORMS] += 1
        st.toast(f"Kept {counted(count, 'label')}.")
        st.rerun()


def _keep(state: RepairState, file: UploadedFile, random: bool) -> int:
    with TemporaryDirectory() as folder:
        suffix = PurePath(file.name).suffix
        path = Path(folder) / f"labels{suffix if suffix[1:].isalpha() else ''}"
        path.write_bytes(file.getvalue())
        try:
            return keep_label_file(state.study, state.parent, state.domain, path, random)
        except CasError as error:  # it names the copy
            said = str(error).replace(folder + os.sep, "").replace(path.name, file.name, 1)
            raise CasError(said) from error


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
        found = mistakes_of(state.study, state.parent, state.domain).class_report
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
