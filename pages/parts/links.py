"""What visitors may do.

The URL, which is the only place where the selection lives, and links between pages.
"""

import os
import re
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.runtime.scriptrunner_utils.script_run_context import ThreadState, get_script_run_ctx

from pages.parts.selection import Selection, select

HOME = "Overview"
# Parameters that are no part of the selection, and that every link carries on.
TOUR, PRESENT = "tour", "present"
# The navigation. A page that is not named here joins the last group.
_QUESTIONS = {
    "What fails": ("Mistakes", "Repair"),
    "Why": ("Drift", "Circuits", "Attention"),
    "How sure": ("Ranking", "Evidence", "Tune"),
    "Data and runs": ("Data", "Runs"),
}
_EXPERT_PAGES = ("Tune", "Runs")
_CHANGED, _HELD = "changed-url", "held-defaults"


COMPARE = "Compare models"


def read_only() -> bool:
    """Whether runs, edits and anything that takes or shows a path are switched off."""
    return os.environ.get("CAS_READ_ONLY") == "1"


@cache
def page_files() -> dict[str, str]:
    """Each page's script by its name, in the order of the navigation."""
    scripts = sorted(Path(__file__).parents[1].glob("[0-9]*.py"))
    files = {re.sub(r"^\d+_", "", s.stem): f"pages/{s.name}" for s in scripts}
    return {HOME: "app.py"} | {name: files[name] for name in chain(*_QUESTIONS.values())} | files


def change(chosen: Selection, **changes: object) -> None:
    """Change the selection, or any parameter of the page's own. Call it from a callback."""
    params = st.query_params.to_dict() | st.session_state.pop(_HELD, {})
    if params.get("study") == chosen.study.name:
        # The widget may be left from an earlier run, and must not undo what has changed since.
        chosen = select(chosen.study, {"learner": chosen.learner.id} | params)
    st.session_state[_CHANGED] = chosen.url_after(params, **changes)
    st.query_params.from_dict(st.session_state[_CHANGED])


def hold(**shown: str) -> None:
    """Name the defaults that the page worked out. A `change` keeps them, or it would move them."""
    st.session_state.setdefault(_HELD, {}).update(shown)


def begin_run() -> None:
    st.session_state.pop(_HELD, None)
    # A poll may deliver a click just before a request that still has the old URL.
    params = st.session_state.pop(_CHANGED, None)
    if params is not None and params != st.query_params.to_dict():
        st.query_params.from_dict(params)


def modes() -> dict[str, str]:
    return {name: "1" for name in (TOUR, PRESENT) if st.query_params.get(name) == "1"}


def linked(chosen: Selection, **changes: object) -> dict[str, str]:
    """A link's parameters: the selection and the modes, after `changes`."""
    alone = {"other": None} if "cls" in changes else {}  # a link to a class is to its own cell
    return chosen.changed(**(modes() | alone | changes))


def link(chosen: Selection, page: str, label: str, **changes: object) -> None:
    """A link to a page, if it exists, with the selection changed. `label` is Markdown."""
    if page in page_files():
        link_with(linked(chosen, **changes), page, label)


def link_with(params: dict[str, str], page: str, label: str) -> None:
    st.page_link(
        page_files()[page],
        label=label,
        icon=":material/arrow_forward:",
        icon_position="right",
        query_params=params,
    )


def bound(name: str, value: Any, on_change: Callable[[Any], None]) -> dict[str, Any]:
    """Arguments that make a widget show `value`, and report what the user makes of it."""
    key = f"bound-{name}"
    st.session_state[key] = value

    def report() -> None:
        if _is_echo():
            st.session_state[key] = value
        else:
            on_change(st.session_state[key])

    return {"key": key, "on_change": report}


def _is_echo() -> bool:
    """Whether a poll brought the value of a widget that lies outside the polled fragment.

    A poll sends every widget as the browser last knew it, which may be before the selection moved
    on. What the user does change comes with a request of its own.
    """
    run = get_script_run_ctx()
    return bool(run and run.fragment_ids_this_run and not ThreadState.get().fragment_id)


def in_url(chosen: Selection, name: str, value: Any) -> dict[str, Any]:
    """Arguments that make a widget show `value`, and write its changes to the parameter `name`."""
    return bound(name, value, lambda new: change(chosen, **{name: new}))


def choice(chosen: Selection, name: str, label: str, options: list[str]) -> str:
    """A row of buttons whose choice lives in the URL. The first is the default."""
    value = asked if (asked := st.query_params.get(name)) in options else options[0]
    st.segmented_control(
        label, options, required=True, label_visibility="collapsed", **in_url(chosen, name, value)
    )
    return str(value)


def navigation(current: str, params: dict[str, str]) -> None:
    presenting = PRESENT in modes()
    opened_by = {names[0]: question for question, names in _QUESTIONS.items()}
    with st.container(key="cas-navigation", horizontal=True, gap=None, wrap=False):
        for name, script in page_files().items():
            if name in opened_by:
                st.html(f'<span class="cas-question">{opened_by[name]}</span>', width="content")
            if name == current or not (presenting and name in _EXPERT_PAGES):
                label = f"**{name}**" if name == current else name
                st.page_link(script, label=label, query_params=params | modes())
        st.space("stretch")
        others = {name: value for name, value in st.query_params.items() if name != PRESENT}
        st.page_link(
            page_files()[current],
            label="Stop presenting" if presenting else "Present",
            query_params=others if presenting else others | {PRESENT: "1"},
        )
