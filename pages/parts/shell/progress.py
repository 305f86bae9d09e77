"""Slow work states its cost, shows its progress and can be cancelled."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import streamlit as st

from cas_core.jobs.execution.estimate import duration_words
from cas_core.spec.kernels import kernel_label
from cas_core.study.watching import watching
from pages.parts.shell.links import change
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import finding, note

Item = TypeVar("Item")

_ASK_SECONDS = 30
_UNASKED_SECONDS = 3
_QUIET_SECONDS = 0.6
_REDRAW_SECONDS = 0.25


class _Paused(BaseException):  # as Streamlit's own, so that no plug-in is blamed for it
    """Not a `CasError`, which would be taken for the reason why one value is missing."""


class _Meter:
    def __init__(self, chosen: Selection) -> None:
        self.key = f"go-on-{chosen.study.name}-{chosen.setting!r}"
        self.slot = st.container(key="cas-progress").empty()
        self.bar: st.delta_generator.DeltaGenerator | None = None
        self.next_drawing = time.monotonic() + _QUIET_SECONDS
        self.plan("Comparing circuits", len(chosen.drift.pairs), 1)

    def plan(self, label: str, steps: int, matrices: int) -> None:
        self.label, self.steps, self.matrices = label, max(steps, 1), max(matrices, 1)
        self.done = self.share = 0.0
        self.started = time.monotonic()

    def watch(self, share: float, seconds: float) -> None:
        if share < self.share:  # the next matrix has begun
            self.done += 1 / self.matrices
        self.share = share
        left = seconds * max((self.steps - self.done) * self.matrices - share, 1 - share)
        if not share and not st.session_state.get(self.key, left < _ASK_SECONDS):
            raise _Paused(left)
        self.draw(self.done + share / self.matrices, left)

    def step(self, done: int) -> None:
        self.done, self.share = done, 0
        left = (time.monotonic() - self.started) * (self.steps - done) / max(done, 1)
        self.draw(done, left)

    def draw(self, done: float, left: float) -> None:
        """Streamlit ends an outdated run where it reads the session's state, so always read it."""
        cancelled = st.session_state.get(self.key) is False
        if time.monotonic() < self.next_drawing:
            return
        if cancelled:
            raise _Paused(left)
        self.next_drawing = time.monotonic() + _REDRAW_SECONDS
        if self.bar is None:
            row = self.slot.container(horizontal=True, vertical_alignment="center", border=True)
            self.bar = row.empty()
            row.button(
                "Cancel", key=f"cancel-{self.next_drawing}", on_click=self.decide, args=(False,)
            )
        self.bar.progress(min(done / self.steps, 1.0), f"{self.label}: {duration(left)} left")

    def decide(self, go_on: bool) -> None:
        st.session_state[self.key] = go_on


_meter: ContextVar[_Meter] = ContextVar("meter")


@contextmanager
def metered(chosen: Selection) -> Iterator[None]:
    """Watch all kernel work inside. The frame does this for a whole page."""
    meter = _Meter(chosen)
    _meter.set(meter)
    try:
        with watching(meter.watch):
            yield
    except _Paused as paused:
        _offer(chosen, meter, paused.args[0])
    meter.slot.empty()


def tracked(items: Sequence[Item], label: str, matrices: int = 1) -> Iterator[Item]:
    """Loop behind the progress bar. `matrices` is how many similarity matrices an item takes."""
    meter = _meter.get()
    meter.plan(label, len(items), matrices)
    for done, item in enumerate(items):
        meter.step(done)
        yield item
    meter.slot.empty()
    meter.bar = None
    meter.plan("Comparing circuits", 1, 1)


def agreed(what: str, seconds: float) -> bool:
    """For work that a page can do without: true if it is quick, or was asked for at its cost."""
    meter = _meter.get()
    if seconds < _UNASKED_SECONDS and st.session_state.get(meter.key) is not False:
        return True
    label = f"{what} ({duration(seconds)})"
    slot = st.empty()
    if asked := slot.button(label, key=f"agree-{what}", on_click=meter.decide, args=(True,)):
        slot.empty()
    return asked


def duration(seconds: float) -> str:
    return f"about {duration_words(max(seconds, 2))}"


def _offer(chosen: Selection, meter: _Meter, seconds: float) -> None:
    kernel = chosen.setting.kernel
    stopped = st.session_state.get(meter.key) is False
    finding("{}This view takes {} to compute.", "Cancelled. " * stopped, duration(seconds))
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
