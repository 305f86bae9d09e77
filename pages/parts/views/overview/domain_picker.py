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
_OWN_FOLDER = "Your own folder"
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


def own_folder(chosen: Selection, running: bool) -> None:
    """For these models, or for a new study. The page turns to a folder once the study has it."""
    if st.session_state.get(_AWAITED) in chosen.study.assessed:
        _show(chosen, st.session_state.pop(_AWAITED))
        st.rerun()
    if read_only():
        return
    # The example has no weights. A study takes one run at a time.
    if chosen.study.is_abridged or running:
        link(chosen, "Runs", _OWN_FOLDER, view="New run")
        return
    with st.popover(_OWN_FOLDER, icon=":material/add:", type="tertiary"):
        note("Run these models on new images. They need no labels, and nothing is trained.")
        with st.container(width=520):
            request = folder_form(chosen)
        link(chosen, "Runs", "Or start a study on your own classes", view="New run")
        if request and request.domain not in chosen.study.assessed:
            st.session_state[_AWAITED] = request.domain


def _show(chosen: Selection, name: str) -> None:
    """The model and the fold follow from the domain."""
    kept = {key: str(value) for key, value in chosen.setting} | modes()
    st.query_params.from_dict({"study": chosen.study.name} | kept | {"domain": name})
