"""The frame that every page sets itself up with, because a deep link runs no other script."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.audit import copy_warnings, held_out_copy_warnings
from cas_core.display.text import SHARED_STYLE, message
from cas_core.errors import CasError, Undefined
from cas_core.settings.plugins import UNLOADED
from cas_core.settings.requests import DIGITS_EXAMPLE, EXAMPLES
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from pages.parts import activity
from pages.parts.activity import hide_page_from_workers
from pages.parts.advised import opened_on_a_fall
from pages.parts.controls import EVERYTHING, Control, units_box
from pages.parts.examples import furnish, introduce
from pages.parts.links import HOME, PRESENT, begin_run, bound, modes, navigation, read_only
from pages.parts.meter import metered
from pages.parts.put_off import measure_when_idle
from pages.parts.selection import Selection, select
from pages.parts.tour import tour_bar
from pages.parts.widgets import finding, notice, say, warning

_ASSETS = Path(__file__).with_name("assets")
_FRAMED = "framed-page"
_draw_controls: ContextVar[Callable[[], None]] = ContextVar("draw_controls")
_banners: ContextVar[DeltaGenerator] = ContextVar("banners")
_STYLE = f"<style>{SHARED_STYLE}{(_ASSETS / 'style.css').read_text(encoding='utf-8')}</style>"
_PRESENTING = f"<style>{(_ASSETS / 'presenting.css').read_text(encoding='utf-8')}</style>"

# The thread that sends figures waits this long for the page's thread, many times for each one.
sys.setswitchinterval(0.0005)


@contextmanager
def page(
    name: str, sidebar: Sequence[Control] = EVERYTHING, figures_first: bool = False
) -> Iterator[Selection]:
    """Draw the frame and give the selection. With nothing to select, say so and end the script.

    A page with `units_box` in its sidebar gets the model with the chosen kind of units.

    With `figures_first`, a frame that is on screen already is brought up to date only at
    `finish_frame()`: the browser takes as long over it as over the figure that a user waits for.
    """
    set_up(name)
    begin_run()
    workspace = Workspace.find()
    header, notices = st.container(), st.container(key="cas-notices")
    _banners.set(notices)
    chosen = None
    try:
        with notices:
            chosen = _selection(workspace, name)
    except CasError as error:
        _nothing_to_show(error)
    if chosen is None:
        with header:
            navigation(name, st.query_params.to_dict())
        st.stop()
    if units_box in sidebar:
        chosen = chosen.in_units

    @cache
    def draw_controls() -> None:
        with header:
            navigation(name, chosen.params, any(x.has_ranking for x in chosen.study.folds))
        with st.sidebar:
            for control in sidebar:
                with section():
                    control(chosen)
            with st.container(key="cas-example"):
                introduce(chosen, name)
        st.session_state[_FRAMED] = name

    _draw_controls.set(draw_controls)
    if not (figures_first and st.session_state.get(_FRAMED) == name):
        draw_controls()
    with notices:
        _notices(chosen, name)
        named = activity.name_damage(chosen.study)
    with metered(chosen):
        try:
            tour_bar(chosen, name)
            yield chosen
        except CasError as error:
            _nothing_to_show(error)
            activity.offer_more(chosen)
            activity.offer_backbone(chosen, name)
    draw_controls()
    measure_when_idle(chosen)
    if not named:  # a file's contents are verified only when the page reads them
        with notices:
            activity.name_damage(chosen.study)


def finish_frame() -> None:
    """Draw the navigation and the sidebar now, if the page has put that off."""
    _draw_controls.get()()


def banners() -> DeltaGenerator:
    """Return the place of the frame's own notices."""
    return _banners.get()


def set_up(name: str) -> None:
    """Set the title and the look alone, for a page that works without a study."""
    hide_page_from_workers()
    st.set_page_config(
        page_title=f"{name} · CAS",
        page_icon=str(_ASSETS / "icon.svg"),
        layout="wide",
        initial_sidebar_state=250,
    )
    st.html(_STYLE + _PRESENTING if PRESENT in modes() else _STYLE)


@contextmanager
def section() -> Iterator[None]:
    """Draw a part of a page. If it cannot be shown it gives its reason, and the rest goes on."""
    try:
        yield
    except CasError as error:
        (notice if isinstance(error, Undefined) else warning)("{}", message(error))


def _selection(workspace: Workspace, page_name: str) -> Selection | None:
    furnish(workspace)
    names, asked = workspace.study_names(), st.query_params.get("study")
    if asked and asked not in names and activity.is_being_made(workspace, asked):
        activity.await_study(workspace, asked)
        return None
    if not names:
        activity.welcome()
        return None
    name = asked if asked in names else _latest(workspace, names)
    st.sidebar.selectbox(
        "Study",
        names,
        **bound("study", name, lambda new: st.query_params.from_dict({"study": new})),
    )
    if asked and asked != name:
        warning(
            "This link is to the study <b>{}</b>, which is not here. This is <b>{}</b>.",
            asked,
            name,
        )
    study = read_study(workspace, name)
    activity.follow(study)
    if not study.folds and activity.is_running(workspace, name):
        activity.first_wait()
        return None
    params = st.query_params.to_dict() if asked in (name, None) else {}
    chosen = select(study, params)
    return opened_on_a_fall(chosen) if page_name in ("Drift", "Circuits") else chosen


def _latest(workspace: Workspace, names: list[str]) -> str:
    """Return the user's own study that was started last, else the example with pictures."""

    def order(name: str) -> tuple[bool, bool, float]:
        return (
            name not in EXAMPLES,
            name == DIGITS_EXAMPLE,
            workspace.study(name).manifest_path.stat().st_mtime,
        )

    return max(names, key=order)


def _notices(chosen: Selection, page_name: str) -> None:
    if chosen.stale:
        warning(
            "This link names {}, which this study does not have. The default is shown instead.",
            " and ".join(chosen.stale),
        )
    if not read_only():  # a fault may name a path
        for fault in list(UNLOADED.values()):
            warning("{}", message(fault))
    if chosen.study.kernel_warning:
        notice("{}", message(chosen.study.kernel_warning))
    if (made := chosen.learner.record.repaired) and page_name in ("Ranking", "Evidence"):
        notice(
            "The chosen model is a repair. It has seen <b>{}</b>, so no ranking holds it.",
            made.domain,
        )
    if chosen.missing_ratio:
        activity.offer_ratio(chosen, page_name)
    with section():
        for text in _copy_warnings(chosen, page_name):
            warning("{}", message(text))


def _copy_warnings(chosen: Selection, page_name: str) -> list[str]:
    """Return the warnings for the domains whose accuracy the page shows."""
    study, learner = chosen.study, chosen.learner
    if page_name in (HOME, "Data"):
        return []
    if page_name == "Evidence":
        return held_out_copy_warnings(study, study.learners)
    shown = {"Ranking": (learner.target, chosen.domain), "Tune": (learner.target,)}
    domains = dict.fromkeys(shown.get(page_name, (chosen.domain,)))
    return [text for domain in domains for text in copy_warnings(study, learner, domain)]


def _nothing_to_show(error: CasError) -> None:
    finding(
        "There is nothing to show here yet."
        if isinstance(error, Undefined)
        else "This view cannot be shown."
    )
    say("{}", message(error))
