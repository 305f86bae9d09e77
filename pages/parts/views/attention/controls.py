"""The Attention page's own widgets."""

from contextlib import suppress
from dataclasses import replace

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.uploaded_file_manager import UploadedFile

from cas_core.analysis.attention.gallery import FILTERS, Picture, uploaded
from cas_core.analysis.attention.map_columns import GRAD_CAM, LAYER_CAM, USUAL_METHOD, circuit_units
from cas_core.errors import CasError
from cas_core.report.glossary import TERMS
from cas_core.report.markup import message
from pages.parts.shell.controls import k_slider
from pages.parts.shell.links import bound, change, choice, in_url
from pages.parts.views.attention.state import CIRCUIT, PICTURES, MapState
from pages.parts.widgets.text import warning

_KINDS = {
    LAYER_CAM: "Fine (LayerCAM)",
    GRAD_CAM: "Coarse (Grad-CAM)",
    CIRCUIT: "The class's circuit",
}
_PREDICTED = "Predicted class"


def toolbar(state: MapState, remarks: DeltaGenerator, grid: bool) -> MapState:
    """The choices above the view. One without the `grid`'s columns takes only uploads."""
    chosen = state.chosen
    st.space("stretch")
    choices = st.container(horizontal=True, width="content")
    with st.popover("Upload", icon=":material/upload:", key="cas-upload"):
        files = st.file_uploader(
            f"Up to {PICTURES} images. They are not added to the study.",
            accept_multiple_files=True,
            key="cas-uploads",
        )
    with remarks:
        state = replace(state, uploads=_usable(files or [], state.domains[-1]))
    if not (grid or state.uploads):
        return state
    with choices:
        if state.uploads:
            explain = choice(chosen, "explain", "Explain", [_PREDICTED, "Chosen class"])
        else:
            state = replace(state, only=choice(chosen, "only", "Images", list(FILTERS)))
            explain = choice(chosen, "explain", "Explain", ["True class", _PREDICTED])
    return replace(state, predicted=explain == _PREDICTED)


def sidebar(state: MapState, grid: bool) -> None:
    _domain_box(state)
    if grid:
        _map_box(state)
        if state.unit or state.kind == CIRCUIT:
            k_slider(state.chosen)
        if not state.unit:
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
        held_out = len(domains) == 1 and domains[0] not in chosen.fold.sources
        return " and ".join(domains) + " (held out)" * held_out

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
        change(chosen, map=None if unit or what == USUAL_METHOD else what, unit=unit)

    shown = state.unit or state.kind
    st.selectbox(
        "Map",
        list(dict.fromkeys([*_KINDS, shown, *units])),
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
