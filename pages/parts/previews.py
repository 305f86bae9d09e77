"""Heatmaps that redraw while K or ε is dragged.

Streamlit's slider tells Python nothing until it is released. So a page that is drawn goes on to
compute its heatmaps at the sliders' other stops, and sends that grid to the browser. There
`assets/chart.js` watches the sliders, and shows the nearest stop. The release runs the page as
usual, which brings the marks, the sentences and the URL up to date.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import streamlit as st

from cas_core.circuits.kernels.registry import watching
from cas_core.errors import Undefined
from cas_core.metrics import Matrix
from cas_core.settings.base import key_of
from cas_core.settings.measurements import Setting
from pages.parts.controls import epsilon_label, epsilon_stops, largest_k
from pages.parts.selection import Selection

# Of each run of a page. Stops are cached, so a grid that this leaves coarse is finer the next time.
SECONDS = 1.0
_STRIDES = (8, 4, 2, 1)  # between the stops, as the grid gets finer
_DECIMALS = 5
# Adds stops to those that the browser has of the same tracks, and drops all other tracks.
_RECEIVE = """export default ({ data }) => {
  const merged = ([track, stops]) => [track, { ...globalThis.casGrid?.[track], ...stops }];
  globalThis.casGrid = Object.fromEntries(Object.entries(data).map(merged));
};"""


class _Stop(NamedTuple):
    """One position of a slider."""

    position: int  # as the browser's input has it
    label: str
    setting: Setting


class _Track(NamedTuple):
    """One heatmap along one slider."""

    key: str
    stops: list[_Stop]
    cells_at: Callable[[Setting], Matrix]


class _TooSlow(BaseException):
    """Skips a stop. As no `Exception`, it is never taken for a plug-in's fault."""


class Previews:
    """The heatmaps of one run of a page that follow the sliders."""

    def __init__(self, chosen: Selection) -> None:
        self._chosen = chosen
        self._tracks: list[_Track] = []

    def add(
        self, subject: object, cells_at: Callable[[Setting], Matrix], *sliders: str
    ) -> list[dict[str, Any]]:
        """Have a heatmap follow the sliders "k" or "epsilon", and return what `chart` needs for it.

        `subject` tells the heatmap from any other of the same model, domains and setting.
        """
        chosen, follows = self._chosen, []
        for slider in sliders:
            stops = _stops(chosen, slider)
            (now,) = (stop for stop in stops if stop.setting == chosen.setting)
            # The stops hold for as long as nothing but this slider moves.
            others = chosen.setting.model_dump(exclude={slider})
            key = key_of(subject, chosen.learner.cache_key, chosen.drift.ends, others, len(stops))
            self._tracks.append(_Track(key, stops, cells_at))
            follows.append({"slider": f".st-key-bound-{slider}", "at": now.position, "track": key})
        return follows

    def send(self) -> None:
        """Send ever finer grids for as long as there is time. Call it once the page is drawn."""
        deadline = time.monotonic() + SECONDS
        sent: set[tuple[str, int]] = set()
        with st.container(key="cas-previews"):
            for stride in _STRIDES:
                grid: dict[str, dict[int, Any]] = {track.key: {} for track in self._tracks}
                for track in self._tracks:
                    for stop in track.stops[::stride]:
                        if time.monotonic() < deadline and (track.key, stop.position) not in sent:
                            sent.add((track.key, stop.position))
                            grid[track.key] |= _computed(track, stop)
                st.components.v2.component("previews", js=_RECEIVE)(key=f"grid-{stride}", data=grid)


def _computed(track: _Track, stop: _Stop) -> dict[int, Any]:
    """Return a stop as the browser takes it, or nothing if it cannot be had quickly."""
    st.session_state.get("previews")  # Streamlit ends an outdated run where it reads the state
    with suppress(Undefined, _TooSlow), watching(_refuse):
        cells = track.cells_at(stop.setting).round(_DECIMALS)
        cells = np.where(np.isnan(cells), np.array(None), cells)
        return {stop.position: {"label": stop.label, "cells": cells.tolist()}}
    return {}


def _stops(chosen: Selection, slider: str) -> list[_Stop]:
    def at(value: float) -> Setting:
        return chosen.setting.model_copy(update={slider: value})

    if slider == "k":
        return [_Stop(k, f"K = {k}", at(k)) for k in range(1, largest_k(chosen) + 1)]
    epsilons = enumerate(epsilon_stops(chosen))
    return [_Stop(index, f"ε = {epsilon_label(value)}", at(value)) for index, value in epsilons]


def _refuse(share: float, seconds: float) -> None:
    """A kernel announces only work that is too slow for a grid."""
    raise _TooSlow
