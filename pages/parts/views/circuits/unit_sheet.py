"""What makes one unit readable: its name or caption, its crops, and its effect on each class."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pandas as pd
import streamlit as st

from cas_core.analysis.circuits.captions import own_name, rename
from cas_core.errors import CasError, Undefined
from cas_core.figures.text import markdown_text
from cas_core.figures.units import MOST_CLASSES, effect_map
from cas_core.jobs.crops import crops_by_domain, described
from cas_core.report import unit_cards
from pages.parts.shell.access import read_only
from pages.parts.shell.links import bound
from pages.parts.shell.selection import Selection
from pages.parts.widgets.charts import chart
from pages.parts.widgets.pictures import images_or_link, reading_images
from pages.parts.widgets.text import heading, note

_LONGEST_NAME = 60


@contextmanager
def waiting_for_crops() -> Iterator[None]:
    with st.spinner("Finding where the units fire. The first answer takes longest."):
        yield


def name_box(chosen: Selection, unit: str, key: str) -> None:
    def save(name: str) -> None:
        try:
            rename(chosen.study, chosen.learner, unit, name)
        except (OSError, CasError) as error:
            st.toast(markdown_text(f"The name was not saved: {error}"))

    st.text_input(
        "Name",
        max_chars=_LONGEST_NAME,
        placeholder="Give it a name",
        label_visibility="collapsed",
        disabled=read_only(),
        **bound(key, own_name(chosen.study, chosen.learner, unit) or "", save),
    )


def caption_note(chosen: Selection, unit: str, sign: int) -> None:
    with suppress(Undefined):
        words, automatic = described(chosen.study, chosen.learner, unit, sign)
        if automatic:
            note("[[automatic|Automatic caption]]: <b>{}</b>", words)


def effects_view(chosen: Selection, effects: pd.DataFrame, classes: list[str], name: str) -> None:
    which = ", for the classes that it moves most" if len(chosen.classes) > MOST_CLASSES else ""
    words = unit_cards.effect_in_words(chosen.learner, effects)
    note("{} Its [[effect]] by class and domain{}:", words, which)
    chart(effect_map(effects.reindex(chosen.domains), classes), name)


def crops_view(chosen: Selection, unit: str, sign: int) -> None:
    heading("Where {} fires most", own_name(chosen.study, chosen.learner, unit) or unit)
    with images_or_link(chosen, "Circuits"):
        with reading_images(), waiting_for_crops():
            domains = crops_by_domain(chosen.study, chosen.learner, unit, sign, chosen.cls)
        st.html(unit_cards.crop_sheet(chosen.learner, chosen.cls, domains))
        whole = any(crop.whole for _, best in domains.values() for crop in best)
        note(
            "Each number is its mean activation on the whole image.{}{}",
            " It fires at both ends, and these are from the low one." * (sign < 0),
            " The images are uncropped, because the network cannot be run here." * whole,
        )
