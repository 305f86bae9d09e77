"""Which model the Repair page repairs, and on which domain.

What a repair gains, and on what evidence.

What a repair does to each class and to single images, or why there is none.

The button that makes a repair, and where to go with the result.
"""

import shlex
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.attention.cards import changes_html
from cas_core.data.shifts import Pixels
from cas_core.display.text import Markup, counted, markdown_text, markup, message
from cas_core.errors import CasError, Undefined
from cas_core.estimates.figures import recall_changes
from cas_core.estimates.mistakes import files_of
from cas_core.estimates.repair import (
    Comparison,
    Declined,
    RepairEffect,
    circuits_request,
    has_newer_labels,
    make_repair,
    repair_effect,
    repairs_of,
)
from cas_core.runs.exporting import model_file
from cas_core.study.learner import Learner
from cas_core.study.pictures import pictures_in, pixels_of
from cas_core.study.reader import StudyReader, read_study
from pages.parts import activity
from pages.parts.charts import chart
from pages.parts.links import COMPARE, HOME, change, link, read_only
from pages.parts.new_domains import link_to_domain, offer_features
from pages.parts.pictures import ImagesMissing, reading_images
from pages.parts.selection import Selection
from pages.parts.tour import numbers_only
from pages.parts.widgets import csv_button, finding, heading, note, say, warning

_MOST_EARLIER = 2


_MOST_CLASSES = 12
_MOST_IMAGES = 5
_WHAT_IT_IS = (
    "A [[repair]] fits the model's last layer to the new domain's images, in seconds and with no "
    "label. A few labels make it better, and a random sample of them measures it."
)


@dataclass(frozen=True, eq=False)
class RepairState:
    chosen: Selection
    domain: str
    parent: Learner  # the model to repair: the chosen one, or the one that it was made from
    made: Learner | None  # the chosen model, if it is a repair for this domain

    @property
    def study(self) -> StudyReader:
        return self.chosen.study

    @property
    def model(self) -> str:
        return self.chosen.labels[self.parent.id]

    @property
    def is_labelled(self) -> bool:
        """Whether all of the domain's images came with labels."""
        return bool((self.parent.predictions(self.domain).labels >= 0).all())

    def rows(self, images: list[int]) -> pd.DataFrame:
        files = files_of(self.study, self.parent, self.domain)
        rows = files[files["id"].isin(images)].drop_duplicates("id")
        return rows.set_index("id").loc[images].reset_index()

    def pixels(self, images: list[int]) -> Pixels:
        with reading_images():
            return pixels_of(pictures_in(self.study, self.parent, self.rows(images)), self.parent)


def read_state(chosen: Selection) -> RepairState | None:
    """None where there is no new domain. Raises `Undefined` until the model has answered on it."""
    if chosen.domain is None:
        return None
    chosen.learner.find("predictions", chosen.domain)
    if not (made := chosen.learner.record.repaired):
        return RepairState(chosen, chosen.domain, chosen.learner, None)
    parent = next((each for each in chosen.fold.learners if each.id == made.parent), None)
    if parent is None:
        raise Undefined(f"The model that it was made from, {made.parent}, has been deleted.")
    own = made.domain == chosen.domain
    return RepairState(chosen, chosen.domain, parent, chosen.learner if own else None)


def verdict(state: RepairState, effect: RepairEffect) -> Markup:
    found, discord = effect.comparison, effect.discord
    before, after = f"{found.before.accuracy:.0%}", f"{found.after.accuracy:.0%}"
    verb = "raise" if found.after.accuracy > found.before.accuracy else "lower"
    figures = markup("from <b>{}</b> to <b>{}</b>", before, after)
    if before == after:
        verb, figures = "leave", markup("at <b>{}</b>", before)
    elif discord is None:
        figures += ", an optimistic figure"
    elif discord.may_be_chance:
        figures += ", which may be chance"
    opening = markup("The [[repair]] {}s" if state.made else "A [[repair]] would {}", verb)
    what = "accuracy" if discord else "estimated accuracy"
    return markup("{} the {} of {} on {} {}.", opening, what, state.model, state.domain, figures)


def evidence(state: RepairState, effect: RepairEffect) -> Markup:
    before, after = effect.comparison.before, effect.comparison.after
    images = counted(after.images, "image")
    if effect.discord is None:
        return markup(
            "[[estimated|Estimated]] on {}. That flatters a repair, which is fitted to the same "
            "estimate. Label a random sample to measure it.",
            images,
        )
    mended, broken = effect.discord
    return markup(
        "[[measured|Measured]] on {} that the repair {} not use: it mends {} and breaks {:,}. "
        "The 90% intervals are {:.0%} to {:.0%} before, and {:.0%} to {:.0%} after.",
        *(images, "did" if state.made else "does", counted(mended, "answer"), broken),
        *(before.low, before.high, after.low, after.high),
    )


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
    if request := circuits_request(study, study.learner(made)):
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


def no_domain(chosen: Selection) -> None:
    finding("A [[repair]] needs a [[domain]] that the model was not trained on.")
    say(_WHAT_IT_IS)
    with st.container(horizontal=True, gap="medium"):
        link_to_domain(chosen, "Repair", "Repair for {}")
        link(chosen, HOME, "Add a folder of new images")


def only_numbers(chosen: Selection) -> None:
    finding("A [[repair]] needs the model's weights and the new domain's images.")
    say(_WHAT_IT_IS)
    numbers_only(chosen, "Repair")


def outcome(state: RepairState, headline: DeltaGenerator, detail: DeltaGenerator) -> None:
    try:
        effect = repair_effect(state.study, state.made or state.parent, state.domain)
    except Undefined as reason:
        with headline:
            _no_comparison(state, reason)
        with detail:
            say(_WHAT_IT_IS)
            if not state.made:
                earlier_repairs(state)
        return
    with headline:
        finding("{}", verdict(state, effect))
        note("{}", evidence(state, effect))
        actions(state)
    with detail:
        _by_class(effect.comparison)
        _changed_images(state, effect)


def _no_comparison(state: RepairState, reason: Undefined) -> None:
    model, domain = state.model, state.domain
    if state.made:
        finding("The [[repair]] of {} for {} is made, but cannot be checked.", model, domain)
        note("{}", message(reason))
        actions(state)
    elif isinstance(reason, Declined):
        finding("No [[repair]] of <b>{}</b> is offered for <b>{}</b>.", model, domain)
        say("{}", message(reason))
    else:
        finding("{} cannot be repaired for {} yet.", model, domain)
        if not offer_features(state.chosen, "A repair is fitted to the model's features."):
            say("{}", message(reason))


def _by_class(found: Comparison) -> None:
    classes = found.classes
    present = int(classes["before"].count())
    which = "each class" if present <= _MOST_CLASSES else "the classes that change most"
    with st.container(gap="xxsmall"):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            heading("{}[[recall]] of {}", f"{found.after.basis.title()} ", which)
            csv_button(classes, "before-and-after")
        figure = recall_changes(classes, ("before", "Before"), ("after", "After"), _MOST_CLASSES)
        chart(figure, "before-and-after", height=130 + 20 * min(max(present, 7), _MOST_CLASSES))


def _changed_images(state: RepairState, effect: RepairEffect) -> None:
    shown = effect.examples(_MOST_IMAGES)
    if shown.empty:
        return
    with suppress(ImagesMissing, Undefined):  # the labelling panel says why
        pixels = state.pixels(shown.index.tolist())
        some = f"{len(shown)} of the " * (len(shown) < len(effect.changed))
        heading("{}{} that it changes", some, counted(len(effect.changed), "answer"))
        st.html(changes_html(pixels, shown))
