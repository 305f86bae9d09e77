"""The training losses of a run's models."""

from collections.abc import Mapping
from itertools import cycle

import plotly.graph_objects as go

from cas_core.figures.text import plotly_text
from cas_core.figures.theme import CATEGORIES, themed

MOST_CURVES = len(CATEGORIES)


def loss_curves(histories: Mapping[str, Mapping[str, list[float]]]) -> go.Figure:
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": plotly_text(name, 40),
            "x": history["step"],
            "y": history["loss"],
            "line": {"color": colour, "width": 2},
            "hovertemplate": "step %{x}: %{y:.3f}",
        }
        for (name, history), colour in zip(histories.items(), cycle(CATEGORIES))
    ]
    return themed(
        traces,
        showlegend=True,
        hoverlabel={"namelength": -1},
        xaxis={"title": {"text": "Step"}, "fixedrange": True},
        yaxis={"title": {"text": "Training loss"}, "fixedrange": True, "rangemode": "tozero"},
    )
