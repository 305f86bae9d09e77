"""Large scripts that installed packages bundle, served by this server as files.

Inside a component's own script, one would be copied and hashed again on every run.

Plotly figures on a page. Each downloads as PNG or SVG from the buttons in its corner.

The similarity matrix S as a map whose cells can be clicked.
"""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import plotly
import plotly.graph_objects as go
import streamlit as st
from streamlit.components.v1 import declare_component

from cas_core.circuits.drift import MOST_LEGIBLE, notable, similarity_figure
from cas_core.display.heatmaps import Axis, place
from cas_core.display.text import PLOT_CONFIG
from pages.parts.links import change
from pages.parts.selection import Selection

# Defines `loaded(url)`, which a component awaits before it uses a library.
LOADER = """
const loaded = (src) => ((globalThis.casScripts ??= {})[src] ??= new Promise((onload, onerror) =>
  document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }))
));
"""
_PLOTLY = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"
_USUAL_HEIGHT = 450


@cache
def served(script: Path) -> str:
    """The script's relative URL. Declaring a component is how Streamlit serves a folder."""
    folder = declare_component(script.name.partition(".")[0], path=script.parent)
    return f"component/{folder.name}/{script.name}"


_SCRIPT = (
    LOADER
    + PLOT_CONFIG
    + (Path(__file__).with_name("assets") / "chart.js").read_text(encoding="utf-8")
)


class Click(NamedTuple):
    x: Any
    y: Any
    custom: Any  # the point's `customdata`


def chart(
    figure: go.Figure,
    name: str,
    on_click: Callable[[Click], None] | None = None,
    height: int | None = None,
    framed: tuple[int, int] | None = None,
) -> None:
    """`name` names the image, and must be unique on the page. `on_click` works on heatmaps too.

    `framed` is the chosen cell of a clickable heatmap, as `heatmaps.place` gives it.
    """
    height = height or figure.layout.height or _USUAL_HEIGHT
    zoom = [] if figure.layout.xaxis.fixedrange else ["resetScale2d"]
    key = f"chart-{name}"
    st.components.v2.component("chart", js=_SCRIPT, isolate_styles=False)(
        key=key,
        data={
            "figure": figure.to_json(validate=False),
            "library": served(_PLOTLY),
            "name": name,
            "tools": zoom,
            "height": height,
            "framed": framed,
            "clickable": on_click is not None,
        },
        height=height,
        on_point_change=lambda: on_click and on_click(Click(*st.session_state[key].point)),
    )


def cell_of(chosen: Selection) -> tuple[int, int]:
    return chosen.cls, chosen.cls if chosen.other is None else chosen.other


def legible_classes(chosen: Selection, most: int = MOST_LEGIBLE) -> list[int]:
    """All classes or, where their labels would not fit, the notable ones and the chosen."""
    if len(chosen.classes) <= most:
        return list(range(len(chosen.classes)))
    return sorted(notable(chosen.drift, most, cell_of(chosen)))


def similarity_map(
    chosen: Selection, height: int = 380, shown: Sequence[int] | None = None
) -> None:
    """A click chooses the cell's row as the class, and its column as the second class."""
    figure, rows, columns = similarity_figure(chosen.drift, shown or legible_classes(chosen))
    framed = place(rows, columns, cell_of(chosen))
    chart(figure, "similarity", lambda click: choose_cell(chosen, rows, click), height, framed)


def choose_cell(chosen: Selection, classes: Axis, click: Click) -> None:
    row, column = classes.index_of(click.y), classes.index_of(click.x)
    if row is not None and column is not None:
        other = None if row == column else chosen.classes[column]
        change(chosen, cls=chosen.classes[row], other=other)
