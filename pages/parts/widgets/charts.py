"""Plotly figures on a page. Each downloads as PNG or SVG from the buttons in its corner."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import plotly
import plotly.graph_objects as go
import streamlit as st

from cas_core.report.rendering import PLOT_CONFIG
from pages.parts.widgets.scripts import LOADER, served

_SCRIPT = LOADER + PLOT_CONFIG + (Path(__file__).parent / "chart.js").read_text(encoding="utf-8")
_PLOTLY = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"
_USUAL_HEIGHT = 450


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
