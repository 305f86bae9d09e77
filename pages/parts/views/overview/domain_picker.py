"""The choice of the domain that the briefing is about, and the way to add one."""

import streamlit as st

from cas_core.analysis.classes.new_domains import new_domains
from cas_core.figures.text import markdown_text
from cas_core.study.pools import NO_TARGET
from pages.parts.shell.access import read_only
from pages.parts.shell.links import bound, link, modes
from pages.parts.shell.selection import Selection
from pages.parts.widgets.new_folder import folder_form
from pages.parts.widgets.text import note

_ANY = "Sources only"
_AWAITED = "awaited-domain"
_MOST_LETTERS_IN_A_ROW = 56


def pick_domain(chosen: Selection, current: str | None) -> None:
    names = new_domains(chosen.study)
    if not names:
        return
    options = list(dict.fromkeys([*names, NO_TARGET]))
    shown = bound("new-domain", current or NO_TARGET, lambda name: _show(chosen, name))
    if sum(len(name) + 4 for name in names) <= _MOST_LETTERS_IN_A_ROW:
        st.segmented_control(
            "New domain",
            options,
            format_func=lambda name: markdown_text(name) if name in names else _ANY,
            required=True,
            label_visibility="collapsed",
            **shown,
        )
    else:
        st.selectbox(
            "New domain",
            options,
            format_func=lambda name: name if name in names else _ANY,
            label_visibility="collapsed",
            width=260,
            **shown,
        )


def add_folder(chosen: Selection, running: bool) -> None:
    """The page turns to the folder once the study has it."""
    if st.session_state.get(_AWAITED) in chosen.study.assessed:
        _show(chosen, st.session_state.pop(_AWAITED))
        st.rerun()
    if read_only() or running:  # one run at a time, and the open form would hide its results
        return
    with st.popover("Add a folder", icon=":material/add:", type="tertiary"):
        if chosen.study.is_abridged:
            note("This example has no weights to run on new images.")
            link(chosen, "Runs", "Start a study on your own folder")
            return
        note("Images from where the model is to work. They need no labels, and nothing is trained.")
        with st.container(width=520):
            request = folder_form(chosen)
        if request and request.domain not in chosen.study.assessed:
            st.session_state[_AWAITED] = request.domain


def _show(chosen: Selection, name: str) -> None:
    """The model and the fold follow from the domain."""
    kept = {key: str(value) for key, value in chosen.setting} | modes()
    st.query_params.from_dict({"study": chosen.study.name} | kept | {"domain": name})
