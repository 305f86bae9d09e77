"""The figures of the ranking and of the back-test."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from cas_core.display.text import plotly_text
from cas_core.display.theme import ACCURACY_AXIS, BLUE, CATEGORIES, GREY, SYMBOLS, themed
from cas_core.settings.objectives import OBJECTIVES, objective_label

_LABEL_ROOM = 0.17  # for the number at the end of a bar, as a share of the longest


_LIST_AXIS = {"type": "category", "autorange": "reversed", "fixedrange": True, "showgrid": False}


def ranking_bars(ranking: pd.DataFrame, chosen: str | None = None, most: int = 12) -> go.Figure:
    """Draw CAS for the best few models, the `chosen` one, and the one to take, which has a ★.

    A bar's `customdata` is its model's id.
    """
    rows = ranking.dropna(subset="cas").reset_index(drop=True)
    rows = rows[(rows.index < most) | (rows["learner"] == chosen) | rows["is_model_to_take"]]
    stars = rows["is_model_to_take"].map({True: "★ ", False: ""})
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": rows["cas"].tolist(),
        "y": [f"{stars[x.Index]}{x.rank}. {plotly_text(x.label)} " for x in rows.itertuples()],
        "customdata": rows["learner"].tolist(),
        "marker": {
            "color": BLUE,
            "opacity": [1 if chosen in (None, each) else 0.45 for each in rows["learner"]],
            "cornerradius": 3,
        },
        "width": min(0.68, 0.09 * len(rows) + 0.05),  # or a pool of two would get huge bars
        "texttemplate": "%{x:.3f}",
        "textposition": "outside",
        "cliponaxis": False,
        "hovertemplate": "<b>%{y}</b><br>CAS %{x:.3f}<extra></extra>",
    }
    low, high = min(0, rows["cas"].min()), max(0, rows["cas"].max())
    room = _LABEL_ROOM * (high - low or 1)
    axis = {
        "title": {"text": "CAS"},
        "range": [low - room if low < 0 else 0, high + room],
        "side": "top",
        "showticklabels": False,
        "showline": False,
        "showgrid": False,
        "fixedrange": True,
    }
    return themed([bars], xaxis=axis, yaxis=_LIST_AXIS, showlegend=False)


def accuracy_scatter(
    ranking: pd.DataFrame, accuracy: str, title: str, chosen: str | None = None
) -> go.Figure:
    """Draw CAS against the column `accuracy`, with a colour and shape for each objective."""
    rows = ranking.dropna(subset=["cas", accuracy])
    objectives = dict.fromkeys([*OBJECTIVES.ours, "added", *rows["objective"].dropna()])
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": "Added models"
            if objective == "added"
            else plotly_text(objective_label(objective)),
            "x": some["cas"].tolist(),
            "y": some[accuracy].tolist(),
            "customdata": some["learner"].tolist(),
            "text": [plotly_text(label) for label in some["label"]],
            "marker": {"color": colour, "symbol": symbol, "size": 11, "opacity": 0.9},
            "hovertemplate": "<b>%{text}</b><br>CAS %{x:.3f}<br>accuracy %{y:.1%}<extra></extra>",
        }
        for objective, colour, symbol in zip(
            objectives, cycle(CATEGORIES), cycle(SYMBOLS), strict=False
        )
        if len(some := rows[rows["objective"].fillna("added") == objective])
    ]
    own = rows[rows["learner"] == chosen]
    ring = {
        "type": "scatter",
        "mode": "markers",
        "x": own["cas"].tolist(),
        "y": own[accuracy].tolist(),
        "marker": {"symbol": "circle-open", "size": 22, "color": GREY, "line": {"width": 2}},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    return themed(
        [*traces, ring],
        showlegend=True,
        xaxis={"title": {"text": "CAS"}, "showgrid": True},
        yaxis=ACCURACY_AXIS | {"title": {"text": plotly_text(title)}},
    )


def correlations(rows: pd.DataFrame) -> go.Figure:
    """Draw a bar for each `label`'s mean `spearman`, and a mark for each `target`."""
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
    """Draw a mark for each row of `value`, `accuracy`, `target` and `label`."""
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
    """Draw one line for each named series, along its index."""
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
    """Draw rows of `label`, `cas`, `cas_low` and `cas_high`, from the top."""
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
