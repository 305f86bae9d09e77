"""The Repair page's outcome: what a repair gains, on what evidence, and the model that it makes."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.attention.cards import changes_html
from cas_core.data.shifts import Pixels
from cas_core.display.text import Markup, counted, markdown_text, markup, message, points
from cas_core.errors import CasError, Undefined
from cas_core.estimates.figures import recall_changes
from cas_core.estimates.references import files_of
from cas_core.estimates.repair import (
    Repair,
    has_newer_labels,
    made_repair,
    make_repair,
    original_of,
    propose_repair,
    repairs_of,
)
from cas_core.report.sentences import gain_words, grounds_of
from cas_core.runs.exporting import export_suffixes, loading_lines, model_file
from cas_core.runs.repairing import lacking
from cas_core.study.learner import Learner
from cas_core.study.pictures import Picture, pictures_in, shown_pixels
from cas_core.study.reader import StudyReader
from pages.parts import activity
from pages.parts.charts import chart
from pages.parts.examples import numbers_only
from pages.parts.links import COMPARE, HOME, change, link, may_start_runs, read_only
from pages.parts.new_domains import link_to_domain, offer_judging
from pages.parts.pictures import ImagesMissing, reading_images
from pages.parts.selection import Selection
from pages.parts.widgets import csv_button, finding, heading, note, say, warning

_MOST_EARLIER = 2  # repairs, whose links fit beside the button
_MOST_CLASSES = 12  # whose names fit the chart
_MOST_IMAGES = 5  # which fit one row
_WHAT_IT_IS = (
    "A [[repair]] fits the model's last layer to the new domain's images and to the sources, in "
    "seconds. It needs no label, but a labelled sample makes it better, and measures it."
)


@dataclass(frozen=True, eq=False)
class RepairState:
    """Which model the page repairs, and for which domain."""

    chosen: Selection
    domain: str
    parent: Learner  # the model to repair: the chosen one, or the one that it was made from
    made: Learner | None  # the chosen model, if it is a repair for this domain

    @property
    def study(self) -> StudyReader:
        """The study."""
        return self.chosen.study

    @property
    def model(self) -> str:
        """The label of the model to repair."""
        return self.chosen.labels[self.parent.id]

    @property
    def is_labelled(self) -> bool:
        """Whether all of the domain's images came with labels."""
        return bool((self.parent.predictions(self.domain).labels >= 0).all())

    def paths(self) -> pd.Series:
        """Return the path of each image, by id."""
        return self._files["path"]

    def pictures(self, images: list[int]) -> list[Picture]:
        """Return the pictures with these ids."""
        with reading_images():
            return pictures_in(self.study, self.parent, self._files.loc[images].reset_index())

    def pixels(self, pictures: list[Picture]) -> Pixels:
        """Return the pictures as the screen shows them."""
        with reading_images():
            return np.stack(shown_pixels(pictures, self.parent))

    @property
    def _files(self) -> pd.DataFrame:
        return files_of(self.study, self.parent, self.domain).drop_duplicates("id").set_index("id")


def read_state(chosen: Selection) -> RepairState | None:
    """Return what the page is about, or None where there is no new domain."""
    if chosen.domain is None:
        return None
    chosen.learner.find("predictions", chosen.domain)  # which says why, if it has not answered
    made, parent = chosen.learner.record.repaired, original_of(chosen.study, chosen.learner)
    is_for_this_domain = made is not None and made.domain == chosen.domain
    return RepairState(
        chosen, chosen.domain, parent, chosen.learner if is_for_this_domain else None
    )


def _make(state: RepairState) -> None:
    try:
        with st.spinner("Fitting the model to the images"):
            made = make_repair(state.study, state.parent, state.domain)
    except CasError as error:
        warning("{}", message(error))
        return
    change(state.chosen, learner=made, domain=state.domain)
    st.rerun()


def no_domain(chosen: Selection) -> None:
    """Say that a repair needs a new domain, and lead to one."""
    finding("A [[repair]] needs a [[domain]] that the model was not trained on.")
    say(_WHAT_IT_IS)
    with st.container(horizontal=True, gap="medium"):
        link_to_domain(chosen, "Repair", "Repair for {}")
        link(chosen, HOME, "Add a folder of new images")


def only_numbers(chosen: Selection) -> None:
    """Say that an example without weights cannot be repaired."""
    finding("A [[repair]] needs the model's weights and the new domain's images.")
    say(_WHAT_IT_IS)
    numbers_only(chosen, "Repair")


def outcome(state: RepairState, headline: DeltaGenerator, detail: DeltaGenerator) -> None:
    """Show the repair that was made, or else the one that could be, or why there is none."""
    with headline:
        repair = _made(state, state.made) if state.made else _proposed(state)
    with detail:
        if repair is None:
            say(_WHAT_IT_IS)
        else:
            _by_class(repair)
            _changed_images(state, repair)


def model_downloads(study: StudyReader, learner: Learner) -> None:
    """Offer a model in each format that it can be exported in, with the lines that load it."""
    suffixes = export_suffixes(study, learner)
    suffix = st.segmented_control(
        "Format", suffixes, default=suffixes[0], required=True, label_visibility="collapsed"
    )
    name = f"model{suffix}"
    st.download_button(
        "Download the model",
        lambda: model_file(study, learner, suffix),
        name,
        on_click="ignore",
        icon=":material/download:",
    )
    st.code(loading_lines(study, learner, name), language="python")


def _proposed(state: RepairState) -> Repair | None:
    model, domain = state.model, state.domain
    if lacking(state.study, state.parent, domain):
        finding("A [[repair]] of {} for <b>{}</b> needs one more measurement.", model, domain)
        offer_judging(state.chosen, state.parent)
        return None
    try:
        proposal = propose_repair(state.study, state.parent, domain)
    except Undefined as missing:
        finding("{} cannot be repaired for <b>{}</b> yet.", model, domain)
        say("{}", message(missing))
        return None
    if proposal.objection:
        finding("No [[repair]] of <b>{}</b> is offered for <b>{}</b>.", model, domain)
        say("{}", message(proposal.objection))
    else:
        _describe(state, proposal.repair, "A [[repair]] would change")
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        if not proposal.objection:
            _make_button(state, "Make the repaired model")
        for earlier in repairs_of(state.study, state.parent, domain)[:_MOST_EARLIER]:
            label = markdown_text(state.chosen.labels[earlier.id])
            link(state.chosen, "Repair", label, learner=earlier.id, domain=domain)
    return None if proposal.objection else proposal.repair


def _made(state: RepairState, made: Learner) -> Repair:
    repair = made_repair(state.study, made)
    _describe(state, repair, "The [[repair]] changes")
    chosen, parent = state.chosen, state.parent
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        if made.folder.has_weights() and not read_only():
            with st.popover("Export the model", icon=":material/download:"):
                model_downloads(state.study, made)
        link(chosen, "Mistakes", "See its mistakes", view=COMPARE, versus=parent.id)
        link(chosen, "Attention", "Where it looks", beside=parent.id, domain=state.domain)
        if has_newer_labels(state.study, made):
            link(
                chosen,
                "Repair",
                "Repair again, with the new labels",
                learner=parent.id,
                domain=state.domain,
            )
    return repair


def _describe(state: RepairState, repair: Repair, opening: str) -> None:
    """Write the gain and its evidence. Without labels, the gain is given only as a range."""
    before, after, changed = repair.before, repair.after, counted(len(repair.changed), "answer")
    subject = markup("the accuracy of {} on {}", state.model, state.domain)
    if after.basis == "measured":
        finding(
            opening + " {} from <b>{:.0%}</b> to <b>{:.0%}</b>.",
            subject,
            before.accuracy,
            after.accuracy,
        )
        evidence = markup(
            "[[measured|Measured]] {}, each scored by a head that did not learn from it. "
            "The gain is {} to {} (90% interval).",
            grounds_of(after),
            f"{100 * repair.gain.low:+.0f}".replace("-", "−"),
            points(repair.gain.high, "+.0f"),
        )
    else:
        finding(opening + " {}, and {} by <b>{}</b>.", changed, subject, gain_words(repair))
        evidence = markup("That range is [[estimated]]. A labelled sample would measure the gain.")
    sources = markup("On the sources it goes from {:.0%} to {:.0%}.", *repair.source_accuracies)
    note("{} {} {}", evidence, sources, _on_one_class(state, repair))


def _on_one_class(state: RepairState, repair: Repair) -> Markup:
    """Return the change in recall of the chosen class, or else of the worst that fails."""
    number = state.chosen.chosen_class
    if number is None:
        number = next((each.number for each in repair.before.weakest), None)
    if number is None:
        return Markup()
    row = repair.classes.iloc[number]
    if not (row["before"] >= 0 and row["after"] >= 0):
        return Markup()
    about = "an estimated " if repair.after.has_estimated_classes else ""
    template = "The recall of <b>{}</b> goes from {}{:.0%} to {:.0%}."
    return markup(template, row["class"], about, row["before"], row["after"])


def _make_button(state: RepairState, label: str) -> None:
    if read_only():
        note("This dashboard is read-only, so it makes no model.")
    if not may_start_runs():
        return
    busy = activity.is_running(state.study.workspace, state.study.name)
    explanation = "It is a new model, and the old one stays as it is."
    if st.button(
        label,
        help="A run is at work on this study." if busy else explanation,
        disabled=busy,
        type="primary",
    ):
        _make(state)


def _by_class(repair: Repair) -> None:
    classes = repair.classes
    place = st.segmented_control(
        "Recall",
        ["New domain", "Sources"],
        default="New domain",
        required=True,
        label_visibility="collapsed",
    )
    prefix = "source_" if place == "Sources" else ""
    present = int(classes[f"{prefix}before"].count())
    which = "each class" if present <= _MOST_CLASSES else "the classes that change most"
    with st.container(gap="xxsmall"):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            if repair.after.has_estimated_classes and not prefix:
                heading("[[estimated|Estimated]] [[recall]] of {}", which)
            else:
                heading("[[recall|Recall]] of {}", which)
            csv_button(classes, "before-and-after")
        ends = (f"{prefix}before", "Before"), (f"{prefix}after", "After")
        height = 130 + 20 * min(max(present, 7), _MOST_CLASSES)
        chart(recall_changes(classes, *ends, _MOST_CLASSES), "before-and-after", height=height)


def _changed_images(state: RepairState, repair: Repair) -> None:
    shown = repair.examples(_MOST_IMAGES)
    if shown.empty:
        return
    with suppress(ImagesMissing, Undefined):  # the labeller says why
        pixels = state.pixels(state.pictures(shown.index.tolist()))
        heading("It changes {}, such as these", counted(len(repair.changed), "answer"))
        st.html(changes_html(pixels, shown))
