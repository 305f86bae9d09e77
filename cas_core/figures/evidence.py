"""The back-test as figures."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from cas_core.figures.text import plotly_text
from cas_core.figures.theme import ACCURACY_AXIS, BLUE, CATEGORIES, GREY, SYMBOLS, themed

_LIST_AXIS = {"type": "category", "autorange": "reversed", "fixedrange": True, "showgrid": False}


def correlations(rows: pd.DataFrame) -> go.Figure:
    """Rows of `label`, `target` and `spearman`: a bar for each label's mean, a mark a domain."""
    rows = rows.dropna(subset="spearman")
    means = rows.groupby("label")["spearman"].mean().sort_values(ascending=False)
    bars = {
        "type": "bar",
        "orientation": "h",
        "showlegend": False,
        "x": means.tolist(),
        "y": [plotly_text(label) for label in means.index],
        "marker": {"color": GREY, "opacity": 0.3, "cornerradius": 3},
        "width": min(0.7, 0.12 * len(means) + 0.1),
        "hovertemplate": "<b>%{y}</b><br>mean ρ %{x:.2f}<extra></extra>",
    }
    marks = [
        _series(index, target, some["spearman"], some["label"].map(plotly_text))
        | {"hovertemplate": "<b>%{y}</b><br>ρ %{x:.2f}<extra>%{fullData.name}</extra>"}
        for index, (target, some) in enumerate(rows.groupby("target"))
    ]
    axis = {"title": {"text": "Spearman's ρ"}, "range": [-1.06, 1.06], "fixedrange": True}
    zero = {"zeroline": True, "zerolinecolor": GREY, "showgrid": True}
    return themed([bars, *marks], showlegend=True, xaxis=axis | zero, yaxis=_LIST_AXIS)


def score_scatter(rows: pd.DataFrame, title: str) -> go.Figure:
    """Rows of `value`, `accuracy`, `target` and `label`: a mark a model."""
    traces = [
        _series(index, target, some["value"], some["accuracy"])
        | {
            "text": some["label"].map(plotly_text).tolist(),
            "hovertemplate": "<b>%{text}</b><br>%{x:.3f}, accuracy %{y:.1%}<extra></extra>",
        }
        for index, (target, some) in enumerate(rows.groupby("target"))
    ]
    return themed(
        traces,
        showlegend=True,
        xaxis={"title": {"text": plotly_text(title)}, "showgrid": True},
        yaxis=ACCURACY_AXIS | {"title": {"text": "Held-out accuracy"}},
    )


def lines(curves: Mapping[str, pd.Series], across: str, up: str) -> go.Figure:
    """One line for each named series, along its index."""
    traces = [
        _series(index, name, curve.index.map(plotly_text), curve) | {"mode": "lines+markers"}
        for index, (name, curve) in enumerate(curves.items())
    ]
    return themed(
        traces,
        showlegend=True,
        xaxis={"title": {"text": across}, "type": "category", "fixedrange": True},
        yaxis={"title": {"text": up}, "hoverformat": ".2f"},
    )


def cas_intervals(rows: pd.DataFrame) -> go.Figure:
    """Rows of `label`, `cas`, `cas_low` and `cas_high`, from the top."""
    rows = rows.dropna(subset="cas_low")
    dots = _series(0, "CAS", rows["cas"], rows["label"].map(plotly_text)) | {
        "error_x": {
            "array": (rows["cas_high"] - rows["cas"]).tolist(),
            "arrayminus": (rows["cas"] - rows["cas_low"]).tolist(),
            "color": BLUE,
        },
        "hovertemplate": "<b>%{y}</b><br>CAS %{x:.3f}<extra></extra>",
    }
    axis = {"title": {"text": "CAS, with its 95% interval"}, "showgrid": True}
    return themed([dots], xaxis=axis, yaxis=_LIST_AXIS)


def _series(index: int, name: object, x: Any, y: Any) -> dict[str, Any]:
    colour, symbol = CATEGORIES[index % len(CATEGORIES)], SYMBOLS[index % len(SYMBOLS)]
    return {
        "type": "scatter",
        "mode": "markers",
        "name": plotly_text(name),
        "x": x.tolist(),
        "y": y.tolist(),
        "marker": {"color": colour, "symbol": symbol, "size": 9, "opacity": 0.9},
    }
