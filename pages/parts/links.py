"""The URL, which is the only place where the selection lives, and the links between pages."""

import os
import re
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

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
COMPARE = "Compare models"  # a view of the Mistakes page
# Keys of the session's state.
_CHANGED, _HELD, _HAS_RANKING = "changed-url", "held-defaults", "has-ranking"


def read_only() -> bool:
    """Return whether runs, edits and anything that takes or shows a path are switched off."""
    return os.environ.get("CAS_READ_ONLY") == "1"


def may_start_runs() -> bool:
    """Return whether a page may show a button that starts a run."""
    return not (read_only() or PRESENT in modes())


@cache
def page_files() -> dict[str, str]:
    """Return each page's script by its name, in the order of the navigation."""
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
    """Start a run of the page, with the URL that the last `change` asked for."""
    st.session_state.pop(_HELD, None)
    # A poll may deliver a click just before a request that still has the old URL.
    params = st.session_state.pop(_CHANGED, None)
    if params is not None and params != st.query_params.to_dict():
        st.query_params.from_dict(params)


def modes() -> dict[str, str]:
    """Return the parameters of the tour and of presenting that are switched on."""
    return {name: "1" for name in (TOUR, PRESENT) if st.query_params.get(name) == "1"}


def linked(chosen: Selection, **changes: object) -> dict[str, str]:
    """Return a link's parameters: the selection and the modes, after `changes`."""
    alone = {"other": None} if "cls" in changes else {}  # a link to a class is to its own cell
    return chosen.changed(**(modes() | alone | changes))


def link(chosen: Selection, page: str, label: str, **changes: object) -> None:
    """Draw a link to a page, with the selection changed. `label` is Markdown."""
    if page in page_files():
        link_with(linked(chosen, **changes), page, label)


def link_with(params: dict[str, str], page: str, label: str) -> None:
    """Draw a link to a page with exactly these parameters."""
    st.page_link(
        page_files()[page],
        label=label,
        icon=":material/arrow_forward:",
        icon_position="right",
        query_params=params,
    )


def bound(
    name: str, value: Any, on_change: Callable[[Any], None], polled: bool = False
) -> dict[str, Any]:
    """Return the arguments that make a widget show `value`, and report a user's change.

    A poll of a run's progress sends every widget as the browser last knew it, which may be before
    the selection moved on. That is no change, except of a widget within the `polled` fragment.
    """
    key = f"bound-{name}"
    st.session_state[key] = value

    def report() -> None:
        run = get_script_run_ctx()
        if run and run.fragment_ids_this_run and not polled:
            st.session_state[key] = value
        else:
            on_change(st.session_state[key])

    return {"key": key, "on_change": report}


def in_url(chosen: Selection, name: str, value: Any) -> dict[str, Any]:
    """Return the arguments that make a widget show `value`, and keep it in the URL."""
    return bound(name, value, lambda new: change(chosen, **{name: new}))


def choice(chosen: Selection, name: str, label: str, options: list[str]) -> str:
    """Draw a row of buttons whose choice lives in the URL, and return the choice."""
    value = asked if (asked := st.query_params.get(name)) in options else options[0]
    st.segmented_control(
        label, options, required=True, label_visibility="collapsed", **in_url(chosen, name, value)
    )
    return str(value)


def navigation(current: str, params: dict[str, str], has_ranking: bool | None = None) -> None:
    """Draw the links to the pages, which carry the selection along.

    A page without a study leaves `has_ranking` out, and keeps the links of the page before it.
    """
    if has_ranking is not None:
        st.session_state[_HAS_RANKING] = has_ranking
    presenting = PRESENT in modes()
    hidden = set(_EXPERT_PAGES) if presenting else set()
    if not st.session_state.get(_HAS_RANKING, True):
        hidden.add("Ranking")
    opened_by = {names[0]: question for question, names in _QUESTIONS.items()}
    with st.container(key="cas-navigation", horizontal=True, gap=None, wrap=False):
        for name, script in page_files().items():
            if name in opened_by:
                st.html(f'<span class="cas-question">{opened_by[name]}</span>', width="content")
            if name == current or name not in hidden:
                label = f"**{name}**" if name == current else name
                st.page_link(script, label=label, query_params=params | modes())
        st.space("stretch")
        others = {name: value for name, value in st.query_params.items() if name != PRESENT}
        st.page_link(
            page_files()[current],
            label="Stop presenting" if presenting else "Present",
            query_params=others if presenting else others | {PRESENT: "1"},
        )
