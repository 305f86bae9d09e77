"""The Repair page's labeller: a drawn sample, one image at a time, or labels from a file.

The labels, the sample and what can be undone are all in the study, so they survive a restart.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from cas_core.attention.cards import asked_html
from cas_core.display.text import counted, markdown_text, message
from cas_core.errors import CasError
from cas_core.estimates.class_report import class_report
from cas_core.estimates.evidence import evidence_on
from cas_core.estimates.labels import (
    USUAL_SAMPLE,
    KeptLabels,
    draw_sample,
    give_label,
    given_labels,
    keep_label_file,
    label_table,
    remove_label,
)
from cas_core.report.sentences import grounds_of
from cas_core.study.labels import read_journal, undo_step
from cas_core.study.pictures import Picture, readable
from pages.parts.links import bound, read_only
from pages.parts.pictures import images_or_link, reading_images
from pages.parts.repair import RepairState
from pages.parts.widgets import heading, note, notice, say, table, warning

_IN_SIGHT = 5  # the image that is asked about, and the next four
_MOST_BUTTONS, _SUGGESTED = 16, 9  # of more classes, only as many as have keys get a button
_KEYS = "123456789"
_PAUSE_SECONDS = 0.5
# Keys of the session's state.
_REOPENED, _JUST_CHANGED, _NOT_KEPT = "label-reopened", "label-changed", "label-not-kept"
_FORMS, _REPLACED = "label-forms", "labels-replaced"


def labelling_panel(state: RepairState) -> None:
    """Draw the labeller."""
    labels = label_table(state.study, state.parent, state.domain)
    heading("Label images")
    if read_only():
        say("This study holds {} from its users.", counted(len(labels), "label"))
        note("This dashboard is read-only, so it takes no more.")
        return
    given = given_labels(state.study, state.parent, state.domain)
    for sentence in given.warnings:
        warning("{}", sentence)
    if problem := st.session_state.pop(_NOT_KEPT, None):
        warning("Nothing was changed. {}", message(problem))
    for line in st.session_state.pop(_REPLACED, ()):
        notice("{}", line)

    _progress(state, len(given.pending))
    reopened = st.session_state.get(_REOPENED)
    images = sorted(given.pending)  # the strata's own order would hint at the doubtful ones
    if reopened is not None and reopened in labels.index:
        images = [reopened, *images]
    asked = None
    if images:
        with images_or_link(state.chosen, "Repair"), reading_images():
            pictures = readable(state.pictures(images), state.parent, _IN_SIGHT)
            asked = int(pictures[0].id)
            _ask(state, pictures)
    _buttons(state, may_draw=not images, removable=asked if asked in labels.index else None)
    with st.expander("Labels from a file", type="compact"):
        _file_form(state)
    if len(labels):
        _list(labels)


def wait_for_a_pause() -> None:
    """Wait briefly after a label, so that while a user keeps labelling no repair is fitted."""
    if st.session_state.get(_JUST_CHANGED):
        time.sleep(_PAUSE_SECONDS)
        st.session_state[_JUST_CHANGED] = False  # an outdated run ends where it reads the session


def _progress(state: RepairState, pending: int) -> None:
    """Say how accurate the model is by what is known, and what labels would add."""
    report = class_report(state.study, state.parent, state.domain)
    if pending:
        note("{} to go. If in doubt, guess: none can be skipped.", counted(pending, "image"))
        return
    if not report.reason:
        words = f"{{}} is <b>{{:.0%}}</b> accurate ({{:.0%}} to {{:.0%}}), [[{report.basis}]] {{}}."
        note(words, state.model, *report.share, grounds_of(report))
    if state.is_labelled:
        note("The domain's own labels test a repair, which learns only from yours.")
    elif report.basis == "estimated":
        note("One small sample both measures the accuracy and teaches the repair.")


def _ask(state: RepairState, pictures: list[Picture]) -> None:
    """Show the images, and the classes for the first.

    The buttons' keys hold the image, so that a second click cannot fall on the next one unseen.
    """
    image, classes = int(pictures[0].id), state.parent.classes
    st.html(asked_html(state.pixels(pictures), state.paths()[image]))

    def give(name: str | None) -> None:
        _change(lambda: give_label(state.study, state.parent, state.domain, image, name))

    offered = _offered(state, image)
    with st.container(horizontal=True, gap="xsmall", key="cas-class-buttons"):
        for place, name in enumerate(offered):
            key = _KEYS[place] if place < len(_KEYS) else None
            label = markdown_text(name)
            st.button(label, f"give-{image}-{place}", on_click=give, args=(name,), shortcut=key)
        st.button("None of these", f"give-{image}-none", on_click=give, args=(None,), shortcut="0")
    if len(offered) < len(classes):
        st.selectbox(
            "Another class",
            classes,
            index=None,
            placeholder=f"Or type any of the {len(classes)} classes",
            label_visibility="collapsed",
            **bound(f"give-{image}", None, lambda name: give(name) if name else None),
        )


def _offered(state: RepairState, image: int) -> list[str]:
    """Return all classes or, of many, the likeliest. They come by name, to suggest none of them."""
    classes = state.parent.classes
    if len(classes) <= _MOST_BUTTONS:
        return list(classes)
    evidence = evidence_on(state.study, state.parent, state.domain)
    chances = evidence.chances[evidence.ids == image][0]
    return [classes[number] for number in np.sort(np.argsort(-chances)[:_SUGGESTED])]


def _buttons(state: RepairState, may_draw: bool, removable: int | None) -> None:
    study, learner, domain = state.study, state.parent, state.domain

    def draw() -> None:
        draw_sample(study, learner, domain, USUAL_SAMPLE, evidence_on(study, learner, domain).doubt)

    with st.container(horizontal=True, vertical_alignment="center"):
        if may_draw:
            more = " more" if given_labels(study, learner, domain).samples else ""
            st.button(f"Label {USUAL_SAMPLE}{more} images", on_click=_change, args=(draw,))
        if read_journal(study.folder, domain).changes:
            st.button(
                "Undo",
                icon=":material/undo:",
                type="tertiary",
                shortcut="U",
                on_click=_change,
                args=(lambda: undo_step(study.workspace, study.folder, domain),),
            )
        if removable is not None:
            st.button(
                "Remove this label",
                icon=":material/delete:",
                type="tertiary",
                on_click=_change,
                args=(lambda: remove_label(study, domain, removable),),
            )


def _change(write: Callable[[], None]) -> None:
    """Write from a callback, which runs before the page, where an error would be a traceback."""
    try:
        write()
    except (CasError, OSError) as error:
        st.session_state[_NOT_KEPT] = str(error)
    st.session_state[_REOPENED], st.session_state[_JUST_CHANGED] = None, True


def _file_form(state: RepairState) -> None:
    note("A CSV file with the columns <code>path</code> and <code>class</code>.")
    key = f"{state.study.name}-{state.domain}-{st.session_state.setdefault(_FORMS, 0)}"
    file = st.file_uploader("Labels", key=f"label-file-{key}", label_visibility="collapsed")
    random = st.checkbox(
        "I drew its images at random myself",
        key=f"label-file-random-{key}",
        help="Their labels then measure accuracy. A file from `cas label --draw` does so anyway.",
    )
    if st.button("Keep these labels", disabled=file is None, type="primary") and file:
        try:
            kept = _keep(state, file, random)
        except CasError as error:
            warning("{} No label was kept.", message(error))
            return
        st.session_state[_FORMS] += 1  # a new key empties the form
        st.session_state[_REPLACED] = kept.replaced
        st.toast(f"Kept {counted(kept.labels, 'label')}.")
        st.rerun()


def _keep(state: RepairState, file: UploadedFile, random: bool) -> KeptLabels:
    with TemporaryDirectory() as folder:
        suffix = PurePath(file.name).suffix
        path = Path(folder) / f"labels{suffix if suffix[1:].isalpha() else ''}"
        path.write_bytes(file.getvalue())
        try:
            return keep_label_file(state.study, state.parent, state.domain, path, random)
        except CasError as error:  # it names the copy
            said = str(error).replace(folder + os.sep, "").replace(path.name, file.name, 1)
            raise CasError(said) from error


def _list(labels: pd.DataFrame) -> None:
    def reopen(row: pd.Series) -> None:
        st.session_state[_REOPENED] = int(str(row.name))

    with st.expander(f"Your {counted(len(labels), 'label')}", key="your-labels", type="compact"):
        note("Click one to change or remove it.")
        table(labels, "labels", {"path": "Image", "class": "Class"}, reopen, visible_rows=6)
