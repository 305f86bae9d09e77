"""What the Circuits page adds to the selection: the chosen, pinned and knocked-out units.

What makes one unit readable: its name or caption, its crops, and its effect on each class.

The units of the Circuits page: their list, and all that is known of the chosen one.

Knock-outs and sufficiency, for which the warm worker runs the network.

The head of the Circuits page: why the class falls on a new domain.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import networkx as nx
import pandas as pd
import streamlit as st

from cas_core.circuits import knockouts as interventions
from cas_core.circuits import units
from cas_core.circuits.cards import (
    UNIT_CARD_STYLE,
    crop_sheet,
    effect_in_words,
    record_of,
    suspect_card,
    suspects,
)
from cas_core.circuits.comparison import Side, compare
from cas_core.circuits.crops import crops_by_domain, described, own_name, rename
from cas_core.circuits.drawing import DEFAULT_EDGES, Emphasis
from cas_core.circuits.drift import Drift
from cas_core.circuits.explanation import (
    Explanation,
    caveat,
    changes,
    explanation,
    fall_sentence,
    restore_curves,
    restoring,
    worst_class,
)
from cas_core.circuits.knockouts import (
    MOST_CLASSES,
    Cases,
    effect_map,
    knock_out_arrows,
    sufficiency_bars,
    toll_sentences,
)
from cas_core.circuits.units import feature_effects, node_effects, pole
from cas_core.display.text import counted, listed, markdown_text, message
from cas_core.errors import CasError, Undefined
from cas_core.settings.names import Units
from cas_core.settings.tasks import IMAGES_A_CLASS, KnockOut, KnockOutAnswers
from cas_core.study.effects import Layer, parse_unit
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader
from cas_core.workers import address_of, ask
from pages.parts.advised import falling_domain
from pages.parts.charts import chart
from pages.parts.frame import mark_opened, section
from pages.parts.links import bound, change, hold, in_url, link, read_only
from pages.parts.new_domains import offer_features
from pages.parts.pictures import images_or_link, reading_images
from pages.parts.selection import Selection
from pages.parts.tour import numbers_only
from pages.parts.widgets import finding, heading, note, notice, number, percent, say, table, warning

EDGE_COUNTS = (20, DEFAULT_EDGES, 150, 400, 2000)


_LONGEST_NAME = 60


_FATES = {
    "lost": "<b>Lost:</b> in the circuit of {0}, but not of {1}.",
    "gained": "<b>Gained:</b> in the circuit of {1}, but not of {0}.",
    "flipped": "<b>Flipped:</b> its effect has one sign in {0} and the other in {1}.",
    "shared": "<b>Shared:</b> in both circuits, with the same sign.",
    None: "In neither circuit at this [[K]].",
}


_CARDS_A_ROW, _ROWS = 3, 2


@dataclass(frozen=True, eq=False)
class CircuitState:
    chosen: Selection
    sides: tuple[Side, Side]
    graph: nx.DiGraph
    layers: tuple[Layer, ...]
    unit: str | None
    pins: list[str]
    off: list[str]
    isolating: bool
    edges: int

    @property
    def names(self) -> Mapping[str, str]:
        return self.chosen.study.unit_names.get(self.chosen.learner.id, {})

    @property
    def titles(self) -> tuple[str, str]:
        return self.graph.graph["first"], self.graph.graph["second"]

    @property
    def domains(self) -> list[str]:
        return list(dict.fromkeys(side.domain for side in self.sides))

    @property
    def isolated(self) -> tuple[str, ...]:
        return tuple(filter(None, [*self.pins, self.unit])) if self.isolating else ()

    @property
    def emphasis(self) -> Emphasis:
        return Emphasis(self.names, self.unit, self.pins, self.isolated, self.edges, self.off)

    def label(self, unit: str) -> str:
        return f"{self.names[unit]} ({unit})" if unit in self.names else unit

    def select(self, unit: str | None) -> None:
        change(self.chosen, unit=unit)

    def set_units(self, name: str, units: Iterable[str]) -> None:
        change(self.chosen, **{name: ",".join(dict.fromkeys(units)) or None})

    def toggle(self, name: str, unit: str) -> None:
        """Put a unit into `pins` or `off`, or take it out."""
        units = getattr(self, name)
        self.set_units(name, [u for u in units if u != unit] if unit in units else [*units, unit])


def read_state(chosen: Selection) -> CircuitState:
    asked = st.query_params
    (first, second), label = chosen.pair, chosen.classes[chosen.cls]
    other = label if chosen.other is None else chosen.classes[chosen.other]
    within = other != label and asked.get("within") == "True"
    sides = Side(first, label), Side(first if within else second, other)
    graph = compare(chosen.learner, *sides, chosen.setting)
    hold(**chosen.shown)
    layers = node_effects(chosen.learner, first, chosen.setting).layers

    unit, pins, off = (_units_in_url(name, layers) for name in ("unit", "pins", "off"))
    return CircuitState(
        chosen=chosen,
        sides=sides,
        graph=graph,
        layers=layers,
        unit=next(iter(unit), None),
        pins=pins,
        off=off,
        isolating=asked.get("isolate") == "True",
        edges=next((n for n in EDGE_COUNTS if str(n) == asked.get("edges")), DEFAULT_EDGES),
    )


def _units_in_url(name: str, layers: tuple[Layer, ...]) -> list[str]:
    """Those that this model lacks are named once, and then dropped from the URL."""
    asked = list(filter(None, dict.fromkeys(st.query_params.get(name, "").split(","))))
    known = []
    for unit in asked:
        with suppress(CasError):
            parse_unit(layers, unit)
            known.append(unit)
    if known != asked:
        warning("This model has no unit {}.", listed(x for x in asked if x not in known))
        st.query_params[name] = ",".join(known)
    return known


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
    words = effect_in_words(chosen.learner, effects)
    note("{} Its [[effect]] by class and domain{}:", words, which)
    chart(effect_map(effects.reindex(chosen.domains), classes), name)


def crops_view(chosen: Selection, unit: str, sign: int) -> None:
    heading("Where {} fires most", own_name(chosen.study, chosen.learner, unit) or unit)
    with images_or_link(chosen, "Circuits"):
        with reading_images(), waiting_for_crops():
            domains = crops_by_domain(chosen.study, chosen.learner, unit, sign, chosen.cls)
        st.html(crop_sheet(chosen.learner, chosen.cls, domains))
        whole = any(crop.whole for _, best in domains.values() for crop in best)
        note(
            "Each number is its mean activation on the whole image.{}{}",
            " It fires at both ends, and these are from the low one." * (sign < 0),
            " The images are uncropped, because the network cannot be run here." * whole,
        )


def unit_panel(state: CircuitState) -> None:
    """Beside the graph: every unit or, once one is chosen, that unit."""
    rows = units.unit_table(state.graph, state.names)
    options = list(dict.fromkeys(filter(None, [*rows["unit"], state.unit])))
    st.selectbox(
        "Unit",
        options,
        index=None,
        format_func=state.label,
        placeholder="Click a unit, or search for one",
        label_visibility="collapsed",
        **bound("unit", state.unit, state.select),
    )
    if state.unit:
        _chosen_unit(state, state.unit)
    else:
        table(
            rows.assign(label=rows["name"].where(rows["name"] != "", rows["unit"])),
            "units",
            {"label": "Unit", "status": "Status", **_values(state, "Δ", "effect")},
            lambda row: state.select(row["unit"]),
            visible_rows=11,
        )
    if lost := rows["unit"][rows["status"] == "lost"].tolist():
        st.button("Knock out every lost unit", on_click=state.set_units, args=("off", lost))


def unit_details(state: CircuitState, unit: str) -> None:
    """Under the graph: the chosen unit's crops and edges."""
    crops_view(state.chosen, unit, _sign(state, unit))
    heading("Its strongest edges")
    rows = units.edge_table(state.graph, unit)
    if rows.empty:
        note("It has none in these circuits.")
        return
    columns = {"direction": "", "unit": "Unit", "status": "Status", **_values(state, "w")}
    table(rows, "edges", columns, lambda row: state.select(row["unit"]))


def _chosen_unit(state: CircuitState, unit: str) -> None:
    chosen = state.chosen
    status = state.graph.nodes[unit]["status"] if unit in state.graph else None
    note(_FATES[status], *state.titles)
    caption_note(chosen, unit, _sign(state, unit))
    with st.container(horizontal=True, gap="xsmall", wrap=False):
        name_box(chosen, unit, "name")
        st.button(
            "Unpin" if unit in state.pins else "Pin", on_click=state.toggle, args=("pins", unit)
        )
        st.button(
            "Restore" if unit in state.off else "Knock out",
            type="primary",
            on_click=state.toggle,
            args=("off", unit),
        )
    effects = units.effects_by_class(chosen.learner, unit, chosen.setting)
    effects_view(chosen, effects, [side.label for side in state.sides], "unit-effects")
    link(chosen, "Attention", "See where it looks", unit=unit, **chosen.shown)


def _sign(state: CircuitState, unit: str) -> int:
    return pole(state.chosen.study, state.chosen.learner, unit, state.chosen.cls)


def _values(state: CircuitState, symbol: str, term: str | None = None) -> dict[str, Any]:
    return {
        side: number(f"{symbol} {title}", term, "%.3g")
        for side, title in zip(("first", "second"), state.titles, strict=True)
    }


def knock_out(state: CircuitState, headline: st.delta_generator.DeltaGenerator) -> None:
    """The sentence goes into `headline`, which is in view when the button is pressed."""
    chosen = state.chosen
    if not chosen.study.can_grow:
        with headline:
            numbers_only(chosen, "Circuits")
        return
    off = [parse_unit(state.layers, unit) for unit in state.off]
    with headline:
        rows = interventions.knock_out(
            chosen.learner,
            state.domains,
            off,
            partial(_switch_off, chosen.study, chosen.learner, chosen.setting.units),
        )
        toll = interventions.toll(rows, [side.label for side in state.sides])
        names = listed(map(state.label, state.off), 2)
        notice("Knocked out: {}. {}", names, toll_sentences(toll))
    figure, numbers = st.columns([5, 4], gap="medium")
    with figure:
        chart(knock_out_arrows(rows), "knock-out")
        note(
            "[[recall|Recall]] on {}, up to {} a class. A [[source]]'s are validation images.",
            counted(toll.images, "image"),
            IMAGES_A_CLASS,
        )
    with numbers:
        columns = {"domain": "Domain", "class": "Class"}
        columns |= {"before": percent("Before"), "after": percent("After")}
        table(
            rows,
            "knock-out",
            columns | {"logit_change": number("Own logit", form="%+.3f")},
            None,
            8,
        )


def sufficiency(state: CircuitState) -> None:
    chosen = state.chosen
    if not chosen.study.can_grow:
        numbers_only(chosen, "Circuits")
        return
    rows = interventions.sufficiency(
        chosen.learner,
        dict.fromkeys(state.sides),
        chosen.setting,
        partial(_switch_off, chosen.study, chosen.learner, chosen.setting.units),
    )
    for (domain, label), cases in rows.groupby(["domain", "class"], sort=False):
        full, alone, empty = cases["recall"]
        images = cases["images"].iloc[0]
        if not images:
            say("{} has no labelled image of <b>{}</b>.", domain, label)
            continue
        say(
            "With only its circuit on, <b>{}</b> in {} is recognised in <b>{:.0%}</b> of {}, "
            "against {:.0%} with all units and {:.0%} with none.",
            *(label, domain, alone, counted(images, "image"), full, empty),
        )
    chart(sufficiency_bars(rows), "sufficiency")
    note(
        "A circuit is [[sufficiency|sufficient]] if it does as well as all units, and matters only "
        "if it does better than none. Adapters add to a frozen backbone, which still classifies "
        "without them."
    )


@cached()
def _switch_off(
    study: StudyReader, learner: Learner, units: Units, domain: str, cases: Cases
) -> KnockOutAnswers:
    # Say that the images have moved before a worker takes seconds to start.
    with reading_images():
        study.image_root(study.catalog_of(learner, domain))
    with st.spinner("Running the network. The first answer takes longest.", show_time=True):
        return ask(KnockOut(address_of(study, learner), domain, cases, units))


def head(chosen: Selection) -> bool:
    """Whether it opened the page. It steps aside for a comparison that a user has asked for."""
    st.html(f"<style>{UNIT_CARD_STYLE}</style>")
    domain = falling_domain(chosen)
    if domain is None or chosen.other is not None or not chosen.study.can_grow:
        return False
    try:
        found = explanation(chosen.study, chosen.learner, domain, chosen.cls)
    except Undefined as missing:
        if not offer_features(chosen, "To say why a class falls, the study needs features."):
            note("Why it falls on <b>{}</b> is not known. {}", domain, message(missing))
        return False
    hold(**chosen.shown_cls)
    mark_opened()
    finding("{}", fall_sentence(found))
    if found.verdict == "no fall":
        _to_the_worst(chosen, found)
    else:
        _fall(chosen, found)
    st.html('<hr class="cas-rule">')
    return True


def _to_the_worst(chosen: Selection, found: Explanation) -> None:
    with suppress(Undefined):
        question = chosen.study, chosen.learner, found.domain
        worst = explanation(*question, worst_class(*question))
        if worst.verdict != "no fall":
            link(chosen, "Circuits", markdown_text(f"Why {worst.name} falls"), cls=worst.name)


def _fall(chosen: Selection, found: Explanation) -> None:
    note("{}", changes(found))
    left, right = st.columns([2, 1], gap="medium")
    with right, st.container(gap=None):
        chart(restore_curves(found), "restore-test")
        note("{}", restoring(found))
    listing = st.query_params.get("listed") == "True"
    with left, st.container(gap="xsmall"):
        cards = st.container(gap="xsmall")
        note("{}", caveat(found))
        with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
            st.toggle(f"List all {len(found.units)} units", **in_url(chosen, "listed", listing))
            _to_its_circuit(chosen, found)
    with cards, section():  # last, because crops need the worker
        _cards(chosen, found)
    if listing:
        _list(chosen, found)
    for row in found.units[found.units["unit"] == st.query_params.get("why")].to_dict("records"):
        with st.container(border=True), section():
            _panel(chosen, found, row["unit"], row["sign"])


def _cards(chosen: Selection, found: Explanation) -> None:
    with waiting_for_crops():
        shown = suspects(chosen.study, found, found.leading(_CARDS_A_ROW * _ROWS), images=True)
    for start in range(0, len(shown), _CARDS_A_ROW):
        for place, column in enumerate(st.columns(_CARDS_A_ROW)[: len(shown) - start], start):
            unit = shown[place].row["unit"]
            with column, st.container(key=f"cas-suspect-{place}", gap=None):
                st.html(suspect_card(found, shown[place]))
                label = markdown_text(f"Open {unit}")
                st.button(label, type="tertiary", on_click=_open, args=(chosen, unit))


def _to_its_circuit(chosen: Selection, found: Explanation) -> None:
    if found.domain not in chosen.pair and chosen.learner.has("effects", found.domain):
        with suppress(Undefined):
            drift = Drift(chosen.learner, chosen.setting, to=found.domain)
            first, second = drift.pair_of(found.cls, found.cls)
            label = markdown_text(f"Draw its circuit on {found.domain}")
            link(chosen, "Circuits", label, cls=found.name, first=first, second=second)


def _list(chosen: Selection, found: Explanation) -> None:
    columns = {
        "unit": "Unit",
        "share": percent("Share", "share"),
        "change": "Change",
        "speaks_for": "Supports",
        "source_mean": number("Mean in the sources"),
        "mean": number(f"Mean in {found.domain}"),
        "caption": "Caption",
        "automatic": st.column_config.CheckboxColumn("Automatic"),
    }
    units = record_of(chosen.study, found)["units"]
    table(units, "explanation", columns, lambda row: _open(chosen, row["unit"]))


def _panel(chosen: Selection, found: Explanation, unit: str, sign: int) -> None:
    crops_view(chosen, unit, sign)
    words, figures = st.columns(2, gap="large")
    with words:
        caption_note(chosen, unit, sign)
        with st.container(horizontal=True, gap="xsmall", wrap=False):
            name_box(chosen, unit, "why-name")
            st.button("Close", on_click=_open, args=(chosen, None))
    with figures:
        effects = feature_effects(chosen.study, chosen.learner, unit)
        effects_view(chosen, effects, [found.name], "feature-effects")


def _open(chosen: Selection, unit: str | None) -> None:
    change(chosen, why=unit)
