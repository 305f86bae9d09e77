"""A pool's models by CAS. Each figure takes rows of the ranking, with a `label` column."""

from itertools import cycle

import pandas as pd
import plotly.graph_objects as go

from cas_core.figures.text import plotly_text
from cas_core.figures.theme import BLUE, CATEGORIES, GREY, SYMBOLS, themed
from cas_core.spec.objectives import OBJECTIVES, objective_label


def ranking_bars(ranking: pd.DataFrame, chosen: str | None = None, most: int = 12) -> go.Figure:
    """The best few and the `chosen` model, which stands out. `customdata` is a model's id."""
    rows = ranking.dropna(subset="cas").reset_index(drop=True)
    rows = rows[(rows.index < most) | (rows["learner"] == chosen)]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": rows["cas"].tolist(),
        "y": [f"{r.rank}. {plotly_text(r.label)} " for r in rows.itertuples()],
        "customdata": rows["learner"].tolist(),
        "marker": {
            "color": BLUE,
            "opacity": [1 if chosen in (None, each) else 0.45 for each in rows["learner"]],
            "cornerradius": 3,
        },
        # A pool of two should not get bars as thick as a hand.
        "width": min(0.68, 0.09 * len(rows) + 0.05),
        "texttemplate": "%{x:.3f}",
        "textposition": "outside",
        "cliponaxis": False,
        "hovertemplate": "<b>%{y}</b><br>CAS %{x:.3f}<extra></extra>",
    }
    return themed(
        [bars],
        xaxis={"title": {"text": "CAS"}, "fixedrange": True, "showgrid": True},
        yaxis={"type": "category", "autorange": "reversed", "fixedrange": True, "showgrid": False},
        margin={"r": 44},
    )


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
        yaxis={"title": {"text": plotly_text(title)}, "tickformat": ".1~%"},
    )
