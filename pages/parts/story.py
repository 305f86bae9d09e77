"""The Circuits page's first view: why a class falls, told by one set of units throughout."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import pandas as pd
import streamlit as st

from cas_core.attention.columns import Column
from cas_core.circuits.cards import (
    UNIT_CARD_STYLE,
    UnitCard,
    cards_html,
    concept_cards,
    crop_sheet,
    crops_of,
    firing_of,
    leaning_cards,
    story_cards,
)
from cas_core.circuits.concepts import (
    learn_concepts,
    recalls_without_unit,
    wants_names,
    why_not_learnable,
)
from cas_core.circuits.drawing import to_html
from cas_core.circuits.explanation import (
    Explanation,
    explanation,
    fall_sentences,
    knock_out_sentence,
    recall_words,
    story_sentence,
    unit_sentence,
)
from cas_core.circuits.knockouts import knock_out_arrows
from cas_core.circuits.naming import search, shortcuts
from cas_core.circuits.story_graph import story_graph, story_scene
from cas_core.display.text import markdown_text, message
from cas_core.errors import CasError, Undefined
from cas_core.metrics import Matrix
from cas_core.study.concepts import concepts_file, concepts_of
from cas_core.study.learner import Learner
from pages.parts.charts import chart
from pages.parts.circuit_graph import circuit_graph
from pages.parts.circuits import name_box
from pages.parts.frame import section
from pages.parts.links import PRESENT, bound, change, in_url, link, modes, read_only
from pages.parts.meter import tracked
from pages.parts.pictures import images_or_link, reading_images
from pages.parts.selection import Selection
from pages.parts.widgets import file_button, finding, heading, note, say, warning

_MOST_FOUND = 5  # concepts, whose cards fit one row


def story_view(chosen: Selection, found: Explanation) -> None:
    """Draw the sentence, the cards, the test and the graph of one explanation."""
    st.html(f"<style>{UNIT_CARD_STYLE}</style>")
    with st.container(gap="xsmall"):
        finding("{}", story_sentence(found))
        if found.falls:
            note("{}", fall_sentences(found))
    if not found.falls:
        _link_to_the_worst(chosen, found)
    offer_concepts(chosen, found.learner, found.domain)
    if found.falls:
        with section():  # an error further down must not deny the story above it
            _units(chosen, found)
    if found.concepts:
        with section():
            _search(chosen, found)


def _units(chosen: Selection, found: Explanation) -> None:
    """Draw the story's units as cards, their test, the one that is chosen, and their graph."""
    with st.spinner("Finding where the units fire."):
        cards = story_cards(found)
    _cards(chosen, cards)
    _test(chosen, found)
    selected = st.query_params.get("why")
    with st.container(), section():
        _chosen_unit(chosen, found, selected)
    _graph(chosen, found, cards, selected)


def _link_to_the_worst(chosen: Selection, found: Explanation) -> None:
    with suppress(Undefined):
        worst = explanation(found.study, found.learner, found.domain)
        if worst.falls:
            link(chosen, "Circuits", markdown_text(f"Why {worst.name} falls"), cls=worst.name)


def offer_concepts(chosen: Selection, learner: Learner, domain: str) -> None:
    """Offer to learn a model's concepts or to name them, and do it behind a progress bar."""
    study = chosen.study
    try:
        if concepts_of(study, learner, domain).is_named or not wants_names():
            return
        words, label = "Its [[concept|concepts]] have no names yet.", "Name the concepts"
    except Undefined:
        words = "A channel means several things, and a [[concept]] mostly one, which can be named."
        label = "Learn its concepts"
    if not _can_learn(chosen, learner, domain):
        return
    slot = st.empty()
    with slot.container(horizontal=True, vertical_alignment="center"):
        note(words)
        cost = "It takes about a minute. Names need SigLIP, a download of 800 MB."
        if not st.button(label, help=cost, type="primary", key=f"concepts-{learner.id}"):
            return

    def show(stage: str, share: float) -> None:
        slot.progress(share, stage)

    try:
        failure = learn_concepts(study, learner, domain, show)
    except (CasError, OSError) as error:
        failure = str(error)
    if not failure:
        st.rerun()
    with slot:
        warning("{}", message(failure))


def leanings(chosen: Selection, columns: Sequence[Column], domain: str) -> None:
    """Show side by side the concepts that support the class most in each model, if any can be."""
    study = chosen.study
    if not any(concepts_file(study, x.learner, domain) for x in columns) and not any(
        _can_learn(chosen, x.learner, domain) for x in columns
    ):
        return
    heading("Which [[concept|concepts]] does each lean on for {}?", chosen.classes[chosen.cls])
    st.html(f"<style>{UNIT_CARD_STYLE}</style>")
    for column, place in zip(columns, st.columns(len(columns), gap="medium"), strict=True):
        with place, section():
            found = explanation(study, column.learner, domain, chosen.cls)
            say("<b>{}</b> has {} [[recall]] in {}.", column.title, recall_words(found), domain)
            offer_concepts(chosen, column.learner, domain)
            if found.concepts:
                st.html(cards_html(leaning_cards(found)))
            elif not _can_learn(chosen, column.learner, domain):
                note("Its concepts have not been learned.")


def _can_learn(chosen: Selection, learner: Learner, domain: str) -> bool:
    is_locked = read_only() or PRESENT in modes()
    return not (is_locked or why_not_learnable(chosen.study, learner, domain))


def _cards(chosen: Selection, cards: list[UnitCard]) -> None:
    """Draw each card as one button, which opens its unit."""
    for place, (card, column) in enumerate(zip(cards, st.columns(len(cards)), strict=True)):
        with column, st.container(key=f"cas-unit-{place}", gap=None):
            st.html(cards_html([card]))
            label = markdown_text(f"Open {card.title}")
            opens = partial(change, chosen, why=card.unit)
            st.button(label, key=f"open-{place}", type="tertiary", on_click=opens)


def _test(chosen: Selection, found: Explanation) -> None:
    """Say what taking the units out does to the class and, on request, show every class."""
    is_shown = st.query_params.get("test") == "True"
    say("{}", knock_out_sentence(found))
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        st.toggle("Knock these out", **in_url(chosen, "test", is_shown))
        maps = "Concepts" if found.concepts else None
        link(chosen, "Attention", "See where it looks", map=maps, other=None, **chosen.shown)
    if is_shown:
        after = [found.recalls_without(x, found.story) for x in (found.head.source, found.head.new)]
        _recall_chart(found, after, "knock-out")


def _recall_chart(found: Explanation, after: Sequence[Matrix], name: str) -> None:
    """Draw each class's recall before and `after` a knock-out, on either side."""
    sides = {"the sources": found.head.source, found.domain: found.head.new}
    classes = found.learner.classes
    tables = [
        pd.DataFrame({"class": classes, "domain": side, "before": images.recall, "after": recall})
        for (side, images), recall in zip(sides.items(), after, strict=True)
    ]
    chart(knock_out_arrows(pd.concat(tables).dropna()), name)


def _graph(
    chosen: Selection, found: Explanation, cards: list[UnitCard], selected: str | None
) -> None:
    with st.spinner("Measuring the edges between the concepts. The first answer takes longest."):
        graph = story_graph(found, chosen.setting)
    drawn = story_scene(found, graph, cards, selected)
    circuit_graph(drawn, 470, lambda unit: change(chosen, why=unit))
    file_button("HTML", lambda: to_html(drawn, story_sentence(found)), "story.html", "text/html")


def _chosen_unit(chosen: Selection, found: Explanation, unit: str | None) -> None:
    """Show where a unit fires most in each domain, and let the user name it and knock it out."""
    if not unit or unit not in (found.concepts.ids if found.concepts else found.head.ids):
        return
    sign = dict(zip(found.units["unit"], found.units["sign"], strict=True)).get(unit, 1)
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            heading("Where {} fires most", found.title(unit))
            name_box(chosen, unit, found.domain)
            st.button("Close", on_click=partial(change, chosen, why=None))
        with images_or_link(chosen, "Circuits"), reading_images():
            cut = partial(crops_of, found, unit, sign)
            st.html(crop_sheet(found.learner, found.cls, firing_of(found, unit), sign, cut))
        _unit_test(chosen, found, unit)


def _unit_test(chosen: Selection, found: Explanation, unit: str) -> None:
    """Offer to knock one unit out. An earlier site's needs the network, so it waits to be asked."""
    is_out = st.query_params.get("without") == unit
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        switch = bound("without", is_out, lambda on: change(chosen, without=unit if on else None))
        st.toggle("Knock it out", **switch)
        if found.concepts:
            there = {"map": "Concepts", "concept": unit, **chosen.shown}
            link(chosen, "Attention", "See its map", other=None, **there)
    if not (is_out or unit in found.head.ids):
        return
    track = partial(tracked, label="Running the network without it")
    with images_or_link(chosen, "Circuits"), reading_images():
        sides = found.head.source, found.head.new
        after = [recalls_without_unit(found, unit, images, track) for images in sides]
        note("{}", unit_sentence(found, *after))
        if is_out:
            _recall_chart(found, after, "unit-knock-out")


def _search(chosen: Selection, found: Explanation) -> None:
    """Find the concepts for a phrase or, with none, show the possible shortcuts."""
    assert found.concepts
    phrase = st.query_params.get("phrase", "").strip()
    st.text_input(
        "Find concepts",
        max_chars=100,
        placeholder="Any phrase, such as: a watermark",
        icon=":material/search:",
        **bound("phrase", phrase, lambda text: change(chosen, phrase=text or None)),
    )
    if phrase:
        with st.spinner("Comparing the phrase with the concepts' crops."):
            numbers = search(found.study, found.concepts, phrase)
        note("The concepts that look like “{}”:" if numbers else "None looks like “{}”.", phrase)
    else:
        numbers = shortcuts(found.concepts, found.head).nonzero()[0].tolist()
        if numbers:
            note("Concepts that support a class, and look like a background or a mark:")
    st.html(cards_html(concept_cards(found, numbers[:_MOST_FOUND])))
