"""Each class's drift beside its noise floor."""

import pandas as pd
import plotly.graph_objects as go

from cas_core.figures.heatmaps import Axis
from cas_core.figures.theme import BLUE, FAINT, GREY, VERMILION, themed


def drift_bars(classes: pd.DataFrame) -> go.Figure:
    """`classes` has `class`, `drifting`, `observed` and `noise`, in the order to draw."""
    rows = classes.assign(label=Axis(list(classes["class"])).labels)
    noise = {
        "type": "bar",
        "orientation": "h",
        "name": "noise",
        "x": rows["noise"].tolist(),
        "y": rows["label"].tolist(),
        "marker": {"color": GREY},
        "hovertemplate": "noise %{x:.2f}<extra></extra>",
    }
    bar = noise | {
        "name": "twice the noise",
        "base": rows["noise"].tolist(),
        "marker": {"color": FAINT},
        "hovertemplate": None,
        "hoverinfo": "skip",
    }
    points = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": some["observed"].tolist(),
            "y": some["label"].tolist(),
            "marker": {"symbol": symbol, "color": colour, "size": 11},
            "hovertemplate": "<b>%{y}</b><br>observed drift %{x:.2f}<extra></extra>",
        }
        for name, some, symbol, colour in (
            ("drifts", rows[rows["drifting"]], "triangle-down", VERMILION),
            ("within noise", rows[~rows["drifting"]], "circle", BLUE),
        )
    ]
    return themed(
        [noise, bar, *points],
        barmode="overlay",
        bargap=0.45,
        xaxis={
            "title": {"text": "Drift, half against half"},
            "rangemode": "tozero",
            "fixedrange": True,
        },
        yaxis={"type": "category", "autorange": "reversed", "showgrid": False, "fixedrange": True},
    )
