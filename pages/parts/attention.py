"""The parts of the Attention page: what it adds to the selection, its controls, and its grid.

The CIRL view, in `cirl.py`, shares the state and the grid.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.uploaded_file_manager import UploadedFile

from cas_core.attention.cirl import twins_of
from cas_core.attention.columns import (
    GRAD_CAM,
    LAYER_CAM,
    METHODS,
    USUAL_METHOD,
    Column,
    circuit_units,
    ranked_columns,
    rival_of,
    spans_pools,
    story_columns,
    unit_columns,
    usual_learners,
)
from cas_core.attention.grid import (
    GRID_STYLE,
    OPACITY,
    Block,
    grid_html,
    legend_html,
    sheet_blocks,
)
from cas_core.attention.maps import (
    MapSheet,
    map_sheet,
    shared_attention,
    unit_effect,
)
from cas_core.circuits.explanation import Explanation, explanation, story_sentence
from cas_core.circuits.units import kind_of, node_effects
from cas_core.display.glossary import TERMS
from cas_core.display.text import Markup, counted, listed, markup, message
from cas_core.errors import CasError, Undefined
from cas_core.settings.requests import ExtendRequest
from cas_core.study.concepts import concepts_file
from cas_core.study.effects import parse_unit
from cas_core.study.learner import Learner
from cas_core.study.pictures import FILTERS, Gallery, Picture, pixels_of, uploaded
from cas_core.workers import warm_up
from pages.parts.activity import offer, offer_more
from pages.parts.controls import k_slider
from pages.parts.links import bound, change, choice, hold, in_url, link, read_only
from pages.parts.meter import tracked
from pages.parts.pictures import ImagesMissing, ask_where, reading_images
from pages.parts.selection import Selection
from pages.parts.widgets import finding, note, notice, say, warning

PICTURES = 8  # whose rows fit the first screen
CIRCUIT, CONCEPTS = "Circuit", "Concepts"
_PREDICTED, _AGAINST = "Predicted class", "Against its rival"
_SAVE = (Path(__file__).with_name("assets") / "save_grid.js").read_text(encoding="utf-8")
_SAVE_STYLE = "button { all: unset; padding: 0 0.5em; cursor: pointer; outline: revert; }"
_KINDS = {
    LAYER_CAM: "Fine (LayerCAM)",
    GRAD_CAM: "Coarse (Grad-CAM)",
    CIRCUIT: "The class's circuit",
    CONCEPTS: "The concepts of its fall",
}
_NONE_MATCH = {
    "All": "There is no image of <b>{}</b> in {}.",
    "Mistakes": "No model here makes a mistake on <b>{}</b> in {}.",
    "Disagreements": "These models agree on every image of <b>{}</b> in {}.",
}


@dataclass(frozen=True, eq=False)
class MapState:
    """The selection, with the images, the columns and the kind of map that the page adds."""

    chosen: Selection
    domains: tuple[str, ...]  # two, side by side, when a link comes from a cell of S
    beside: list[str]  # the ids of the models that are shown with the chosen one
    kind: str  # a method for the whole network, or the circuit
    unit: str | None
    opacity: int
    turn: int  # how often more images were asked for
    concept: str | None = None  # of any site, which is mapped in place of the story's
    only: str = "All"
    predicted: bool = False
    rival: int | None = None  # the class that the maps tell the chosen one from
    uploads: tuple[Picture, ...] = ()

    @property
    def explained(self) -> int | None:
        """The class that the maps are of, or None for each image's predicted one."""
        return None if self.predicted else self.chosen.cls

    @property
    def class_name(self) -> str:
        """The chosen class's name."""
        return self.chosen.classes[self.chosen.cls]

    def unit_name(self, unit: str) -> str:
        """Return what the user calls a unit, or else its id."""
        return self.chosen.study.unit_names.get(self.chosen.learner.id, {}).get(unit, unit)

    @property
    def new_domain(self) -> str | None:
        """The new domain among those shown or, where only sources are, the selection's."""
        new = (name for name in self.domains[::-1] if name not in self.chosen.fold.sources)
        return next(new, self.chosen.domain)

    @cached_property
    def story(self) -> Explanation:
        """Why the class falls on the new domain."""
        if self.new_domain is None:
            raise Undefined("A class can fall only on a new domain, and this model has none.")
        return explanation(self.chosen.study, self.chosen.learner, self.new_domain, self.chosen.cls)

    @cached_property
    def columns(self) -> list[Column]:
        """The grid's columns."""
        chosen = self.chosen
        if self.unit:
            name = self.unit_name(self.unit)
            setting = chosen.setting.replace(units=kind_of(self.unit))
            return unit_columns(chosen.learner, self.unit, name, setting)
        if self.kind == CONCEPTS:
            return story_columns(self.story, self.concept)
        columns = ranked_columns(chosen.fold, [chosen.learner.id, *self.beside], chosen.setting)
        if self.kind == CIRCUIT:
            return [column._replace(circuit=chosen.setting) for column in columns]
        return [column._replace(method=self.kind, rival=self.rival) for column in columns]

    @cached_property
    def galleries(self) -> list[Gallery]:
        """The class's images in each domain."""
        chosen = self.chosen
        learners: list[Learner] = [chosen.learner, *(column.learner for column in self.columns)]
        return [Gallery(chosen.study, learners, domain, chosen.cls) for domain in self.domains]

    @cached_property
    def matches(self) -> list[list[Picture]]:
        """For each domain, all the images that pass the filter."""
        galleries = self.galleries
        with reading_images():
            return [gallery.pictures(self.only) for gallery in galleries]

    @property
    def rows_a_domain(self) -> int:
        """The images shown of each domain. A story's rows are too wide to stand in pairs."""
        is_wide = self.kind == CONCEPTS and not self.concept
        return (PICTURES // 2 if is_wide else PICTURES) // len(self.domains)

    @cached_property
    def pictures(self) -> list[Picture]:
        """The images on this turn of the page, or the uploads."""
        if self.uploads:
            return list(self.uploads)
        each, shown = self.rows_a_domain, []
        for matches in filter(None, self.matches):
            starts = range(0, len(matches), each)
            pictures = matches[starts[self.turn % len(starts)] :][:each]
            with reading_images():  # before the worker is asked, whose errors mean other things
                pixels_of(pictures, self.chosen.learner)
            shown += pictures
        return shown


def read_state(chosen: Selection) -> MapState:
    """Return the state in the URL. Whatever it leaves out or gets wrong takes a default."""
    asked = st.query_params
    domains: tuple[str, ...]
    if chosen.shown_pair:
        domains = chosen.shown_pair
    elif asked.get("domain") in chosen.domains:
        domains = (asked["domain"],)
    else:
        domains = chosen.chosen_pair or (chosen.domain or chosen.fold.sources[-1],)
    beside = [key for key in asked.get("beside", "").split(",") if key in chosen.labels]
    if not beside and asked.get("beside") != "none":
        beside = usual_learners(chosen.fold, chosen.learner, chosen.setting)
    if beside:  # with the chosen model, which then stays on the page when another is chosen
        hold(beside=",".join(dict.fromkeys([*beside, chosen.learner.id])))
    hold(**chosen.shown_cls)
    return MapState(
        chosen=chosen,
        domains=tuple(dict.fromkeys(domains)),
        beside=[key for key in dict.fromkeys(beside) if key != chosen.learner.id],
        kind=asked["map"] if asked.get("map") in _KINDS else USUAL_METHOD,
        unit=_known_unit(chosen, asked.get("unit")),
        opacity=min(whole_number("opacity", round(100 * OPACITY)), 100),
        turn=whole_number("turn", 0),
        concept=asked.get("concept") if asked.get("map") == CONCEPTS else None,
    )


def whole_number(name: str, default: int) -> int:
    """Return a parameter of the URL as a whole number, or the default if it is none."""
    typed = st.query_params.get(name, "")
    return int(typed) if typed.isdecimal() and len(typed) < 10 else default


def _known_unit(chosen: Selection, unit: str | None) -> str | None:
    if not unit:
        return None
    setting = chosen.setting.replace(units=kind_of(unit))
    try:
        parse_unit(node_effects(chosen.learner, chosen.fold.sources[0], setting).layers, unit)
    except CasError as error:
        warning("{} The whole network's maps are shown instead.", message(error))
        return None
    return unit


def maps_finding(state: MapState, sheet: MapSheet) -> Markup:
    """Return the headline over a grid of maps."""
    if state.unit or state.concept:
        return _unit_finding(state, sheet)
    if state.kind == CONCEPTS:
        return story_sentence(state.story)
    numbers = _compared(state, sheet)
    compared = [sheet.columns[number] for number in numbers]
    if state.uploads:
        opening, who = _upload_names(sheet), None
    elif all(x.learner.id in gallery.recall for x in compared for gallery in state.galleries):
        opening, who = _recall(state, compared), "they"
    else:
        opening, who = _description(state), None
    # Maps of a cropped and of a whole image do not cover the same places.
    if len(compared) < 2 or len({x.learner.spec.recipe.preprocessing.crop for x in compared}) > 1:
        return opening
    who = who or listed(column.title for column in compared)
    return markup(
        "{} On {}, {} share <b>{:.0%}</b> of their {}[[overlap|attention]].",
        opening,
        these(len(sheet.pictures)),
        who,
        shared_attention(sheet, *numbers),
        "circuits' " if compared[0].circuit else "",
    )


def these(count: int) -> str:
    """Return the words for the images on the page."""
    return "this image" if count == 1 else f"these {count} images"


def _compared(state: MapState, sheet: MapSheet) -> list[int]:
    """Return the columns to speak of: CIRL and its twin, or else the best ranked and the worst."""
    ids = [column.learner.id for column in sheet.columns]
    twins = [x.id for x in twins_of(state.chosen.fold, state.chosen.learner) if x and x.id in ids]
    return [ids.index(key) for key in twins] if len(twins) == 2 else sorted({0, len(ids) - 1})


def _recall(state: MapState, compared: Sequence[Column]) -> Markup:
    shown, *beside = state.galleries
    (title, ours), *others = [
        (x.title, [f"{each.recall[x.learner.id]:.0%}" for each in state.galleries])
        for x in compared
    ]
    first = markup(
        "<b>{}</b> recognises {} of the {} of <b>{}</b> in {}{}",
        *(title, ours[0], counted(len(shown), "image"), state.class_name, shown.domain),
        f" and {ours[1]} in {beside[0].domain}" if beside else "",
    )
    rest = (markup("; <b>{}</b>, {}", name, " and ".join(theirs)) for name, theirs in others)
    return Markup(f"{first}{''.join(rest)}.")


def _description(state: MapState) -> Markup:
    template = "These are images of <b>{}</b> in {}."
    if not all(gallery.labelled for gallery in state.galleries):
        template = "These are images of <b>{}</b> in {} or, without a label, taken for it."
    return markup(template, state.class_name, " and ".join(state.domains))


def _upload_names(sheet: MapSheet) -> Markup:
    named, count = sheet.predicted, len(sheet.pictures)
    if count == 1:
        names = dict.fromkeys(each[0] for each in named)
        return markup("Your image is taken for {}.", listed(names))
    if len(sheet.columns) == 1:
        return markup("Your images are taken for {}.", listed(dict.fromkeys(named[0])))
    return markup("The models agree on {} of your {} images.", sheet.agreements, count)


def _unit_finding(state: MapState, sheet: MapSheet) -> Markup:
    effect, name, count = unit_effect(sheet), sheet.columns[-1].title, len(sheet.pictures)
    cls = "the predicted class" if state.predicted else markup("<b>{}</b>", state.class_name)
    if state.concept:
        cls = markup("{} over its rivals", cls)
    if not effect.images:
        return markup("The [[unit]] <b>{}</b> does nothing for {} on {}.", name, cls, these(count))
    form = "{1:+.2g} in {0}" if len(effect.by_domain) > 1 else "{1:+.2g}"
    return markup(
        "The [[unit]] <b>{}</b> {} {} on {} of {}. Its mean [[effect]] is {}.",
        name,
        "supports" if effect.helps else "works against",
        cls,
        effect.images,
        counted(count, "image"),
        " and ".join(form.format(*each) for each in effect.by_domain.items()),
    )


def toolbar(state: MapState, remarks: DeltaGenerator, grid: bool) -> MapState:
    """Draw the choices above the view, and return the state with them. CIRL's has no `grid`."""
    chosen = state.chosen
    st.space("stretch")
    choices = st.container(horizontal=True, width="content")
    with st.popover("Upload", icon=":material/upload:", key="cas-upload"):
        files = st.file_uploader(
            f"Up to {PICTURES} images. They are not added to the study.",
            accept_multiple_files=True,
            key=f"cas-uploads-{chosen.study.name}",  # so that they end with the study
        )
    with remarks:
        state = replace(state, uploads=_usable(files or [], state.domains[-1]))
    if not grid:  # it has no button that turns the page, so no turn may change its images
        state = replace(state, turn=0)
    if not (grid or state.uploads) or (grid and state.kind == CONCEPTS):
        return state
    with choices:
        if state.uploads:
            explain = choice(chosen, "explain", "Explain", [_PREDICTED, "Chosen class"])
        else:
            state = replace(state, only=choice(chosen, "only", "Images", list(FILTERS)))
            rival = rival_of(chosen.study, chosen.learner, state.domains[-1], chosen.cls)
            options = ["True class", _PREDICTED]
            if rival is not None and not state.unit and state.kind in METHODS:
                options.insert(0, _AGAINST)
            explain = choice(chosen, "explain", "Explain", options)
            state = replace(state, rival=rival if explain == _AGAINST else None)
    return replace(state, predicted=explain == _PREDICTED)


def sidebar(state: MapState, grid: bool) -> None:
    """Draw the page's own controls in the sidebar."""
    _domain_box(state)
    if grid:
        _map_box(state)
        if state.unit or state.kind == CIRCUIT:
            k_slider(state.chosen)
        if not state.unit and state.kind != CONCEPTS:
            _beside_box(state)
    opacity = in_url(state.chosen, "opacity", state.opacity)
    st.slider("Opacity of the maps", 0, 100, step=5, format="%d%%", **opacity)


def _usable(files: list[UploadedFile], domain: str) -> tuple[Picture, ...]:
    pictures = []
    for file in files[:PICTURES]:
        try:
            pictures.append(uploaded(file.name, file.getvalue(), domain))
        except CasError as error:
            warning("<b>{}</b> was not used. {}", file.name, message(error))
    if len(files) > PICTURES:
        warning("Only the first {} of these {} files are used.", PICTURES, len(files))
    return tuple(pictures)


def _domain_box(state: MapState) -> None:
    chosen = state.chosen

    def label(domains: tuple[str, ...]) -> str:
        is_new = len(domains) == 1 and domains[0] not in chosen.fold.sources
        return f"{domains[0]} (new domain)" if is_new else " and ".join(domains)

    def choose(shown: str) -> None:
        change(chosen, shown_first=options[shown][0], shown_second=options[shown][-1], turn=None)

    singles = [(domain,) for domain in chosen.domains]
    pairs = [pair for pair in chosen.pairs if set(pair) != set(state.domains)]
    options = {label(each): each for each in [*singles, state.domains, *pairs]}
    shown = bound("domain", label(state.domains), choose)
    st.selectbox("Domain", list(options), help=TERMS["domain"], **shown)


def _map_box(state: MapState) -> None:
    chosen, units = state.chosen, []
    with suppress(CasError):
        units = circuit_units(chosen.learner, state.domains[0], chosen.cls, chosen.setting)

    def choose(what: str) -> None:
        unit = None if what in _KINDS else what
        change(chosen, map=None if unit or what == USUAL_METHOD else what, unit=unit, concept=None)

    shown, kinds = state.unit or state.concept or state.kind, list(_KINDS)
    if not (state.new_domain and concepts_file(chosen.study, chosen.learner, state.new_domain)):
        kinds.remove(CONCEPTS)
    st.selectbox(
        "Map",
        list(dict.fromkeys([*kinds, shown, *units])),
        format_func=lambda what: _KINDS.get(what) or state.unit_name(what),
        help="The whole network's map, fine or coarse, the class's circuit, or one of that "
        "circuit's units, which are listed by falling effect.",
        **bound("map", shown, choose),
    )


def _beside_box(state: MapState) -> None:
    chosen = state.chosen
    st.multiselect(
        "Models beside it",
        [key for key in chosen.labels if key != chosen.learner.id],
        format_func=chosen.labels.__getitem__,
        placeholder="None",
        **bound("beside", state.beside, lambda ids: change(chosen, beside=",".join(ids) or "none")),
    )


class Slots(NamedTuple):
    """Places that are laid out before what goes into them is known."""

    headline: DeltaGenerator
    remarks: DeltaGenerator
    wait: DeltaGenerator

    def finding(self, template: str, *values: object) -> None:
        """Write the page's headline."""
        with self.headline:
            finding(template, *values)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Show that the network is running."""
        warm_up()
        with self.wait, st.spinner("Running the network. The first answer takes longest."):
            yield


def maps_view(state: MapState, slots: Slots) -> None:
    """Draw the grid of images × models under its headline."""
    chosen = state.chosen
    with explained_failure(state, slots):
        if not (columns := _ready_columns(state, slots)):
            return
        with slots.working():
            drawing = tracked(columns, "Drawing maps")
            sheet = map_sheet(chosen.study, drawing, state.pictures, state.explained)
        slots.finding("{}", maps_finding(state, sheet))
        blocks = sheet_blocks(sheet)
        with st.container(gap="xxsmall"):
            with st.container(horizontal=True, vertical_alignment="center", key="cas-map-legend"):
                _legend(state, columns)
                _more_button(state)
                save_buttons("attention")
            draw_grid(state, blocks)
        if spans_pools(chosen.fold, columns):
            note("These models lie in different [[pool|pools]], so their CAS do not compare.")
        if not state.uploads:
            _circuits_link(state)


def draw_grid(state: MapState, blocks: Sequence[Block]) -> None:
    """Draw blocks of maps at the chosen opacity."""
    st.html(f"<style>{GRID_STYLE}</style>")
    st.html(grid_html(blocks, state.opacity / 100))


def save_buttons(name: str) -> None:
    """Draw the buttons that save the page's grid, as the browser has laid it out."""
    buttons = '<button value="png">PNG</button><button value="svg">SVG</button>'
    component = st.components.v2.component("save_grid", html=buttons, js=_SAVE, css=_SAVE_STYLE)
    component(key="save-grid", data=name, width="content")


def _more_button(state: MapState) -> None:
    if not state.uploads and max(map(len, state.matches)) > state.rows_a_domain:
        st.button(
            f"Next images ({sum(map(len, state.matches)):,} in all)",
            type="tertiary",
            icon=":material/navigate_next:",
            icon_position="right",
            on_click=lambda: change(state.chosen, turn=state.turn + 1),
        )


@contextmanager
def explained_failure(state: MapState, slots: Slots) -> Iterator[None]:
    """Put the reason for a failure where the headline would have been, above the controls."""
    try:
        yield
    except ImagesMissing as missing:
        slots.finding("Maps need the images, and these are not where they were.")
        ask_where(state.chosen, missing)
        note("You can still upload an image of your own.")
    except CasError as error:
        yet = " yet" if isinstance(error, Undefined) else ""
        slots.finding("These maps cannot be drawn{}.", yet)
        private = read_only() and not isinstance(error, Undefined)  # it may name a path
        say("{}", "The images or weights cannot be read here." if private else message(error))
        offer_more(state.chosen)


def _ready_columns(state: MapState, slots: Slots) -> list[Column]:
    """Return the columns that can be drawn. With none, or no images, the headline says so."""
    chosen = state.chosen
    ready = [column for column in state.columns if column.learner.folder.has_weights()]
    lacking = {x.learner.id: x.learner for x in state.columns if not x.learner.folder.has_weights()}
    if not ready:
        slots.finding("Maps need a model's weights, and the study holds none for these.")
    if lacking:
        with slots.remarks, st.container(horizontal=True, vertical_alignment="center"):
            names = listed(chosen.labels[key] for key in lacking)
            notice("There are no weights for {}. Scores and circuits do not need them.", names)
            if own := tuple(key for key, x in lacking.items() if x.record.origin != "added"):
                request = ExtendRequest(study=chosen.study.name, learner=own)
                offer(chosen.workspace, [request], f"Train {counted(len(own), 'model')}")
    if ready and not state.pictures:
        slots.finding(_NONE_MATCH[state.only], state.class_name, " or ".join(state.domains))
        unfilter = "" if state.only == "All" else ", or show all images"
        say("Choose another class or domain{}.", unfilter)
        return []
    return ready


def _legend(state: MapState, columns: Sequence[Column]) -> None:
    signed = any(column.circuit or column.concept for column in columns)
    explained = "the predicted class" if state.predicted else markup("<b>{}</b>", state.class_name)
    if state.rival is not None:
        explained = markup("{} over <b>{}</b>", explained, state.chosen.classes[state.rival])
    note(
        "{} for {} {} {}Click one to enlarge it.",
        markup(f"[[{'unit map' if signed else columns[0].method}|Evidence]]"),
        explained,
        legend_html(signed),
        "" if columns[-1].unit else "Each map has its own scale. ",
    )


def _circuits_link(state: MapState) -> None:
    chosen, there = state.chosen, state.chosen.shown
    if state.domains[1:] and state.domains != chosen.pair:
        there |= {"first": state.domains[0], "second": state.domains[1]}
    if state.kind == CONCEPTS and not state.unit:
        there |= {"why": state.concept} if state.concept else {}
        link(chosen, "Circuits", "See the whole story", other=None, units=None, **there)
        return
    there["show"] = "Two circuits"
    what = "this unit in its circuit" if state.unit else "the circuit of this class"
    if state.unit:
        there |= {"units": kind_of(state.unit)}
    link(chosen, "Circuits", f"See {what}", other=None, unit=state.unit, **there)
