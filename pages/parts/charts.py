"""Plotly figures on a page. Each downloads as an image from the button in its corner."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import plotly.graph_objects as go
import streamlit as st

_CLICKS = (Path(__file__).parent / "clicks.js").read_text(encoding="utf-8")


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
    if height:
        figure.layout.height = height
    zoom = [] if figure.layout.xaxis.fixedrange else ["resetScale2d"]
    config = {
        "modeBarButtons": [["toImage", *zoom]],
        "toImageButtonOptions": {"filename": name, "scale": 2},
        "showTips": False,
    }
    with st.container(key=f"chart-{name}", gap=None):
        st.plotly_chart(figure, key=f"figure-{name}", config=config)
        if on_click:
            key = f"clicks-{name}"
            st.components.v2.component("clicks", js=_CLICKS)(
                key=key,
                data={"framed": framed},
                height=0,
                on_point_change=lambda: on_click(Click(*st.session_state[key].point)),
            )
