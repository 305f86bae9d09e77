"""A pool's models by CAS. Each figure takes rows of the ranking, with a `label` column.

The back-test as figures.
"""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from cas_core.display.text import plotly_text
from cas_core.display.theme import ACCURACY_AXIS, BLUE, CATEGORIES, GREEN, GREY, SYMBOLS, themed
from cas_core.settings.objectives import OBJECTIVES, objective_label

_LABEL_ROOM = 0.17  # for the number at the end of a bar, as a share of the longest


_LIST_AXIS = {"type": "category", "autorange": "reversed", "fixedrange": True, "showgrid": False}


def ranking_bars(
    ranking: pd.DataFrame,
    chosen: str | None = None,
    most: int = 12,
    scores: Mapping[str, str] | None = None,
) -> go.Figure:
    """The best few, the `chosen` model, which stands out, and the one to take, which has a ★.

    `scores` gives a title to each column that gets a panel. `customdata` is a model's id.
    """
    scores = scores or {"cas": "CAS"}
    rows = ranking.dropna(subset="cas").reset_index(drop=True)
    taken = rows.get("is_model_to_take", pd.Series(False, rows.index))
    rows = rows.assign(star=taken.map({True: "★ ", False: ""}))
    rows = rows[(rows.index < most) | (rows["learner"] == chosen) | taken]
    traces, axes = [], {}
    for place, (column, title) in enumerate(scores.items()):
        number = str(place + 1) if place else ""
        traces.append(_bars(rows, column, title, chosen) | {"xaxis": f"x{number}"})
        low, high = min(0, rows[column].min()), max(0, rows[column].max())
        room = _LABEL_ROOM * len(scores) * (high - low or 1)
        axes[f"xaxis{number}"] = {
            "title": {"text": plotly_text(title)},
            "domain": [place / len(scores), (place + 0.97) / len(scores)],
            "range": [low - room * (low < 0), high + room],
            "side": "top",
            "showticklabels": False,
            "showline": False,
            "showgrid": False,
            "fixedrange": True,
        }
    names = {"type": "category", "autorange": "reversed", "fixedrange": True, "showgrid": False}
    return themed(traces, **axes, yaxis=names, showlegend=False)


def _bars(rows: pd.DataFrame, column: str, title: str, chosen: str | None) -> dict[str, Any]:
    return {
        "type": "bar",
        "orientation": "h",
        "x": rows[column].tolist(),
        "y": [f"{r.star}{r.rank}. {plotly_text(r.label)} " for r in rows.itertuples()],
        "customdata": rows["learner"].tolist(),
        "marker": {
            "color": GREEN if column == "recommended" else BLUE,
            "opacity": [1 if chosen in (None, each) else 0.45 for each in rows["learner"]],
            "cornerradius": 3,
        },
        # A pool of two should not get bars as thick as a hand.
        "width": min(0.68, 0.09 * len(rows) + 0.05),
        "texttemplate": "%{x:.3f}",
        "textposition": "outside",
        "cliponaxis": False,
        "hovertemplate": f"<b>%{{y}}</b><br>{plotly_text(title)} %{{x:.3f}}<extra></extra>",
    }


def accuracy_scatter(
    ranking: pd.DataFrame, accuracy: str, title: str, chosen: str | None = None
) -> go.Figure:
    """CAS against the column `accuracy`, with a colour and a shape for each objective."""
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
