"""The charts beside the attention maps: deletion curves, and CIRL's inner workings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cas_core.figures.text import plotly_text
from cas_core.figures.theme import ACCURACY_AXIS, BLUE, CATEGORIES, DIVERGING, GREY, SYMBOLS, themed
from cas_core.metrics.attention import DELETED, Deletion, Values

_HEIGHT = 250


def deletion_chart(curves: Deletion) -> go.Figure:
    """The mean over images. The shaded area is what the map gains on chance."""
    line = {"x": DELETED, "mode": "lines+markers", "hovertemplate": "%{y:.0%} at %{x:.0%} deleted"}
    chance = {"line": {"color": GREY, "dash": "dash"}, "marker": {"symbol": "square", "size": 5}}
    shaded = {"line": {"color": BLUE}, "fill": "tonexty", "fillcolor": "rgba(61,139,217,0.14)"}
    return themed(
        [
            line | chance | {"y": curves.by_chance.mean(axis=0), "name": "Random map"},
            line | shaded | {"y": curves.by_map.mean(axis=0), "name": "Its map"},
        ],
        xaxis=_axis("Image deleted", tickformat=".0%", dtick=0.25, tickangle=0),
        yaxis=_axis("Probability of the class", tickformat=".0%", range=[0, 1.03]),
        height=_HEIGHT + 30,
    )


def movement_chart(moved: Mapping[str, pd.Series], share: float) -> go.Figure:
    """For each model, the share of its attention that has moved, by λ."""
    now = {"type": "line", "x0": share, "x1": share, "y0": 0, "y1": 1, "yref": "paper"}
    return themed(
        _lines(moved, "%{y:.0%} at λ = %{x}"),
        xaxis=_axis("λ, share of the partner's style"),
        yaxis=_axis("Attention moved", rangemode="tozero", **ACCURACY_AXIS),
        shapes=[now | {"line": {"color": GREY, "dash": "dot", "width": 1}}],
        showlegend=True,
        height=_HEIGHT,
    )


def dependence_chart(dependence: Mapping[str, pd.Series]) -> go.Figure:
    return themed(
        _lines(dependence, "%{y:.3f} at step %{x}"),
        xaxis=_axis("Training step"),
        yaxis=_axis("Dependence (0 is best)", rangemode="tozero"),
        showlegend=True,
        height=_HEIGHT,
    )


def correlation_chart(matrix: Values) -> go.Figure:
    cells = {"type": "heatmap", "z": matrix, "zmin": -1, "zmax": 1, "colorscale": DIVERGING}
    cells["colorbar"] = {"thickness": 10, "outlinewidth": 0, "tickvals": [-1, 0, 1]}
    cells["hovertemplate"] = "Feature %{y} with %{x} of the mix: %{z:.2f}<extra></extra>"
    return themed(
        [cells],
        xaxis=_axis(
            "Feature of the mix", showgrid=False, constrain="domain", constraintoward="right"
        ),
        yaxis=_axis(
            "Feature of the image",
            showgrid=False,
            autorange="reversed",
            scaleanchor="x",
            constrain="domain",
        ),
        margin={"t": 8},
        height=_HEIGHT + 50,
    )


def mask_chart(scores: Values, kappa: float) -> go.Figure:
    order = np.argsort(-scores)
    area = {"y": scores[order], "customdata": order, "fill": "tozeroy", "line": {"color": BLUE}}
    area |= {"name": "Learned mask", "hovertemplate": "Feature %{customdata}: %{y:.0%}"}
    even = {"x": [0, len(scores) - 1], "y": [kappa, kappa], "mode": "lines", "hoverinfo": "skip"}
    even |= {"name": f"Random mask, κ = {kappa:g}", "line": {"color": GREY, "dash": "dash"}}
    return themed(
        [area, even],
        xaxis=_axis("Features, the most kept first"),
        yaxis=_axis("Kept by the mask", tickformat=".0%", range=[0, 1.03]),
        height=_HEIGHT + 50,
    )


def _lines(series: Mapping[str, pd.Series], hover: str) -> list[dict[str, Any]]:
    return [
        {
            "x": values.index,
            "y": values.to_numpy(),
            "name": plotly_text(name),
            "mode": "lines+markers",
            "line": {"color": colour},
            "marker": {"symbol": symbol},
            "hovertemplate": hover,
        }
        for (name, values), colour, symbol in zip(series.items(), CATEGORIES, SYMBOLS, strict=False)
    ]


def _axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 6}, "fixedrange": True, **options}
