"""Plotly figures on a page, and heatmaps whose cells can be clicked.

Streamlit's own chart redraws a changed figure from scratch and reports no click on a heatmap, so
`assets/chart.js` takes its place. Large scripts are served as files: inside a component's own
script they would be copied and hashed on every run.
"""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import plotly
import plotly.graph_objects as go
import streamlit as st
from streamlit.components.v1 import declare_component

from cas_core.circuits.drift import MOST_LEGIBLE, notable
from cas_core.display.heatmaps import Axis, least_height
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
    """Return a script's relative URL. Declaring a component is how Streamlit serves a folder."""
    folder = declare_component(script.name.partition(".")[0], path=script.parent)
    return f"component/{folder.name}/{script.name}"


_SCRIPT = (
    LOADER
    + PLOT_CONFIG
    + (Path(__file__).with_name("assets") / "chart.js").read_text(encoding="utf-8")
)


class Click(NamedTuple):
    """The point of a figure that was clicked."""

    x: Any
    y: Any
    custom: Any  # the point's `customdata`


def chart(
    figure: go.Figure,
    name: str,
    on_click: Callable[[Click], None] | None = None,
    height: int | None = None,
    framed: tuple[int, int] | None = None,
    follows: Sequence[dict[str, Any]] = (),
) -> None:
    """Draw a figure. `name` names its download, and must be unique on the page.

    `framed` is the chosen cell of a clickable heatmap, as `heatmaps.place` gives it, and `follows`
    the sliders that redraw it while they are dragged, as `Previews.add` gives them.
    """
    height = max(height or figure.layout.height or _USUAL_HEIGHT, least_height(figure))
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
            "follows": list(follows),
            "clickable": on_click is not None,
        },
        height=height,
        on_point_change=lambda: on_click and on_click(Click(*st.session_state[key].point)),
    )


def cell_of(chosen: Selection) -> tuple[int, int]:
    """Return the chosen cell of a matrix over classes, as (row, column)."""
    return chosen.cls, chosen.cls if chosen.other is None else chosen.other


def legible_classes(chosen: Selection, most: int = MOST_LEGIBLE) -> list[int]:
    """Return all classes or, where their labels would not fit, the notable and the chosen ones."""
    if len(chosen.classes) <= most:
        return list(range(len(chosen.classes)))
    return sorted(notable(chosen.drift, most, cell_of(chosen)))


def choose_cell(chosen: Selection, classes: Axis, click: Click) -> None:
    """Make a clicked cell's row the class, and its column the second class."""
    row, column = classes.index_of(click.y), classes.index_of(click.x)
    if row is not None and column is not None:
        other = None if row == column else chosen.classes[column]
        change(chosen, cls=chosen.classes[row], other=other)
