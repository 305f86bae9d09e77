"""A pool's models by CAS. Each figure takes rows of the ranking, with a `label` column."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from cas_core.figures.text import plotly_text
from cas_core.figures.theme import ACCURACY_AXIS, BLUE, CATEGORIES, GREEN, GREY, SYMBOLS, themed
from cas_core.spec.objectives import OBJECTIVES, objective_label

_LABEL_ROOM = 0.17  # for the number at the end of a bar, as a share of the longest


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
