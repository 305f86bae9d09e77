"""One look for every figure.

The colours follow Okabe and Ito's palette, which is safe for colour blindness, and are mid-tones
or translucent, so that one figure reads on a light and on a dark page. Text and background are
left to whatever shows the figure.
"""

from __future__ import annotations

import base64
from typing import Any

import plotly.graph_objects as go

BLUE = "#3d8bd9"
ORANGE = "#e69f00"
GREEN = "#009e73"
VERMILION = "#e0621b"
PURPLE = "#cc79a7"
SKY = "#56b4e9"
GREY = "#8792a2"
FAINT = "rgba(135,146,162,0.22)"

# Left to itself, an axis with one value reaches 100 points to either side of it.
ACCURACY_AXIS = {"tickformat": ".1~%", "autorangeoptions": {"clipmin": -0.02, "clipmax": 1.02}}

# A chart's series differ in shape as well as in colour.
CATEGORIES = (BLUE, ORANGE, GREEN, PURPLE, VERMILION, SKY)
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down")

Scale = list[tuple[float, str]]
BLUES: Scale = [(0, "rgba(61,139,217,0.04)"), (1, "rgba(61,139,217,1)")]
ORANGES: Scale = [(0, "rgba(224,98,27,0.04)"), (1, "rgba(224,98,27,0.9)")]
DIVERGING: Scale = [(0, ORANGE), (0.5, "rgba(135,146,162,0.08)"), (1, BLUE)]

_AXIS = {"automargin": True, "zeroline": False, "gridcolor": FAINT, "linecolor": FAINT}
_LAYOUT = {
    # Plotly's default template would be copied into, and sent with, every figure.
    "template": {"layout": {"hovermode": "closest"}},
    "colorway": CATEGORIES,
    "margin": {"l": 8, "r": 8, "t": 28, "b": 8},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    "xaxis": _AXIS,
    "yaxis": _AXIS,
}


def themed(traces: list[Any], **layout: Any) -> go.Figure:
    """Return a figure of `traces` (plain dicts are fastest), with `layout` over the theme's."""
    merged = _LAYOUT | layout
    for name, value in layout.items():
        base = _LAYOUT.get(name)
        if isinstance(base, dict):
            merged[name] = base | value
    return go.Figure({"data": traces, "layout": merged})


def jpeg_url(content: bytes) -> str:
    """Return a JPEG as a URL that holds it, so that HTML needs no other file."""
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
