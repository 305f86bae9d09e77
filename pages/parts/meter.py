"""Slow work on a page states its cost, shows its progress and can be cancelled.

Kernels tell the meter how far each similarity matrix is, and about how long one takes. Work that
would take long is paused before it starts, and the page offers it in its place. Finished matrices
are cached, so going on loses nothing.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.circuits.kernels.registry import watching
from cas_core.settings.measurements import kernel_label
from cas_core.study.progress import duration_words
from pages.parts.links import change
from pages.parts.selection import Selection
from pages.parts.widgets import finding, note

Item = TypeVar("Item")

_ASK_SECONDS = 30  # a page's own work waits for a click if it takes longer
_UNASKED_SECONDS = 3  # and so does work that the page can do without
_QUIET_SECONDS = 0.6  # before the bar appears, so that quick pages do not flicker
_REDRAW_SECONDS = 0.25
_COMPARING = "Comparing circuits"


class _Paused(BaseException):
    """Stops a page's work. As no `Exception`, it is never taken for a plug-in's fault."""

    def __init__(self, seconds_left: float) -> None:
        self.seconds_left = seconds_left


class _Meter:
    """The progress bar of one run of a page."""

    def __init__(self, chosen: Selection) -> None:
        self._key = f"go-on-{chosen.study.name}-{chosen.setting!r}"
        self._slot = st.container(key="cas-progress").empty()
        self._bar: DeltaGenerator | None = None
        self._next_drawing = time.monotonic() + _QUIET_SECONDS
        self.plan(_COMPARING, len(chosen.drift.pairs), 1)

    @property
    def decision(self) -> bool | None:
        """Whether the user chose to go on or to cancel at this setting, if they have chosen."""
        return st.session_state.get(self._key)

    def decide(self, go_on: bool) -> None:
        """Keep the user's choice."""
        st.session_state[self._key] = go_on

    def plan(self, label: str, steps: int, matrices: int) -> None:
        """Start counting work of so many steps, each of so many matrices."""
        self._label, self._steps, self._matrices = label, max(steps, 1), max(matrices, 1)
        self._done, self._share = 0.0, 0.0  # steps; and of the current matrix
        self._started = time.monotonic()

    def watch(self, share: float, seconds: float) -> None:
        """Hear from a kernel that this share is done of a matrix that takes `seconds`."""
        if share < self._share:  # the next matrix has begun
            self._done += 1 / self._matrices
        self._share = share
        left = seconds * max((self._steps - self._done) * self._matrices - share, 1 - share)
        may_start = left < _ASK_SECONDS if self.decision is None else self.decision
        if share == 0 and not may_start:
            raise _Paused(left)
        self._draw(self._done + share / self._matrices, left)

    def step(self, done: int) -> None:
        """Note that so many steps are done, and take the time left from their pace."""
        self._done, self._share = done, 0
        left = (time.monotonic() - self._started) * (self._steps - done) / max(done, 1)
        self._draw(done, left)

    def clear(self) -> None:
        """Take the bar off the page."""
        self._slot.empty()
        self._bar = None

    def _draw(self, done: float, left: float) -> None:
        # Streamlit ends an outdated run where it reads the session's state, so always read it.
        is_cancelled = self.decision is False
        if time.monotonic() < self._next_drawing:
            return
        if is_cancelled:
            raise _Paused(left)
        self._next_drawing = time.monotonic() + _REDRAW_SECONDS
        if self._bar is None:
            row = self._slot.container(horizontal=True, vertical_alignment="center", border=True)
            self._bar = row.empty()
            key = f"cancel-{self._next_drawing}"
            row.button("Cancel", key=key, on_click=self.decide, args=(False,))
        self._bar.progress(min(done / self._steps, 1.0), f"{self._label}: {duration(left)} left")


_meter: ContextVar[_Meter] = ContextVar("meter")


@contextmanager
def metered(chosen: Selection) -> Iterator[None]:
    """Watch all kernel work in the block. The frame does this for a whole page."""
    meter = _Meter(chosen)
    _meter.set(meter)
    try:
        with watching(meter.watch):
            yield
    except _Paused as paused:
        _offer_to_go_on(chosen, meter, paused.seconds_left)
    meter.clear()


def tracked(items: Sequence[Item], label: str, matrices: int = 1) -> Iterator[Item]:
    """Yield the items behind the progress bar. Each takes about `matrices` similarity matrices."""
    meter = _meter.get()
    meter.plan(label, len(items), matrices)
    for done, item in enumerate(items):
        meter.step(done)
        yield item
    meter.clear()
    meter.plan(_COMPARING, 1, 1)


def agreed(what: str, seconds: float) -> bool:
    """Return whether to do work that a page can do without: if it is quick, or was asked for."""
    meter = _meter.get()
    if seconds < _UNASKED_SECONDS and meter.decision is not False:
        return True
    slot, label = st.empty(), f"{what} ({duration(seconds)})"
    asked = slot.button(label, key=f"agree-{what}", on_click=meter.decide, args=(True,))
    if asked:
        slot.empty()
    return asked


def duration(seconds: float) -> str:
    """Return a rough time in words, such as `about 2 minutes`."""
    return f"about {duration_words(max(seconds, 2))}"


def _offer_to_go_on(chosen: Selection, meter: _Meter, seconds: float) -> None:
    kernel = chosen.setting.kernel
    if meter.decision is False:
        finding("Cancelled. This view takes {} to compute.", duration(seconds))
    else:
        finding("This view takes {} to compute.", duration(seconds))
    note(
        "That is for {} classes at [[K]] = {} with the {} [[kernel]]. Finished parts are kept.",
        len(chosen.classes),
        chosen.setting.k,
        kernel_label(kernel),
    )
    with st.container(horizontal=True):
        st.button("Compute it", type="primary", on_click=meter.decide, args=(True,))
        if kernel != "treelet":
            st.button("Use the fast kernel", on_click=lambda: change(chosen, kernel="treelet"))
