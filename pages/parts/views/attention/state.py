"""What the Attention page adds to the selection: the images, the columns and the kind of map."""

from dataclasses import dataclass
from functools import cached_property

import streamlit as st

from cas_core.analysis.attention.gallery import Gallery, Picture, pixels_of
from cas_core.analysis.attention.map_columns import (
    METHODS,
    USUAL_METHOD,
    Column,
    ranked_columns,
    unit_columns,
    usual_learners,
)
from cas_core.circuits.layers import parse_unit
from cas_core.errors import CasError
from cas_core.figures.map_grid import OPACITY
from cas_core.report.markup import message
from cas_core.study.learner import Learner
from pages.parts.shell.links import hold
from pages.parts.shell.selection import Selection
from pages.parts.widgets.pictures import reading_images
from pages.parts.widgets.text import warning

PICTURES = 8
CIRCUIT = "Circuit"


@dataclass(frozen=True, eq=False)
class MapState:
    chosen: Selection
    domains: tuple[str, ...]  # two, side by side, when a link comes from a cell of S
    beside: list[str]  # the ids of the models that are shown with the chosen one
    kind: str  # a method for the whole network, or the circuit
    unit: str | None
    opacity: int
    turn: int  # how often more images were asked for
    only: str = "All"
    predicted: bool = False
    uploads: tuple[Picture, ...] = ()

    @property
    def explained(self) -> int | None:
        return None if self.predicted else self.chosen.cls

    @property
    def class_name(self) -> str:
        return self.chosen.classes[self.chosen.cls]

    def unit_name(self, unit: str) -> str:
        return self.chosen.study.unit_names.get(self.chosen.learner.id, {}).get(unit, unit)

    @cached_property
    def columns(self) -> list[Column]:
        chosen = self.chosen
        if self.unit:
            name = self.unit_name(self.unit)
            return unit_columns(chosen.learner, self.unit, name, chosen.setting)
        columns = ranked_columns(chosen.fold, [chosen.learner.id, *self.beside], chosen.setting)
        if self.kind == CIRCUIT:
            return [column._replace(circuit=chosen.setting) for column in columns]
        return [column._replace(method=self.kind) for column in columns]

    @cached_property
    def galleries(self) -> list[Gallery]:
        chosen = self.chosen
        learners: list[Learner] = [chosen.learner, *(column.learner for column in self.columns)]
        return [Gallery(chosen.study, learners, domain, chosen.cls) for domain in self.domains]

    @cached_property
    def matches(self) -> list[list[Picture]]:
        """For each domain, all the images that pass the filter."""
        galleries = self.galleries
        with reading_images():
            return [gallery.pictures(self.only) for gallery in galleries]

    @cached_property
    def pictures(self) -> list[Picture]:
        if self.uploads:
            return list(self.uploads)
        each, shown = PICTURES // len(self.domains), []
        for matches in filter(None, self.matches):
            starts = range(0, len(matches), each)
            pictures = matches[starts[self.turn % len(starts)] :][:each]
            with reading_images():  # before the worker is asked, whose errors mean other things
                pixels_of(pictures, self.chosen.learner)
            shown += pictures
        return shown


def read_state(chosen: Selection) -> MapState:
    """From the URL. Whatever it leaves out or gets wrong takes a default."""
    asked = st.query_params
    domains: tuple[str, ...]
    if chosen.shown_pair:
        domains = chosen.shown_pair
    elif asked.get("domain") in chosen.domains:
        domains = (asked["domain"],)
    else:
        domains = chosen.chosen_pair or (chosen.fold.target or chosen.fold.sources[-1],)
    beside = [key for key in asked.get("beside", "").split(",") if key in chosen.labels]
    if not beside and asked.get("beside") != "none":
        beside = usual_learners(chosen.fold, chosen.learner, chosen.setting)
        beside.remove(chosen.learner.id)
        hold(beside=",".join(beside) or "none")
    hold(**chosen.shown_cls)
    return MapState(
        chosen=chosen,
        domains=tuple(dict.fromkeys(domains)),
        beside=[key for key in dict.fromkeys(beside) if key != chosen.learner.id],
        kind=asked["map"] if asked.get("map") in (*METHODS, CIRCUIT) else USUAL_METHOD,
        unit=_known_unit(chosen, asked.get("unit")),
        opacity=min(whole_number("opacity", round(100 * OPACITY)), 100),
        turn=whole_number("turn", 0),
    )


def whole_number(name: str, default: int) -> int:
    typed = st.query_params.get(name, "")
    return int(typed) if typed.isdecimal() and len(typed) < 10 else default


def _known_unit(chosen: Selection, unit: str | None) -> str | None:
    if unit:
        try:
            table = chosen.learner.table(chosen.fold.sources[0], chosen.setting.effect)
            parse_unit(table.layers, unit)
        except CasError as error:
            warning("{} The whole network's maps are shown instead.", message(error))
            return None
    return unit or None
