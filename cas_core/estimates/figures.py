"""The figures of a model's mistakes: its confusion, the review curve, and two recalls a class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cas_core.display.heatmaps import Axis, Shading, heatmap
from cas_core.display.text import plotly_text
from cas_core.display.theme import (
    ACCURACY_AXIS,
    BLUE,
    BLUES,
    GREEN,
    GREY,
    ORANGE,
    ORANGES,
    VERMILION,
    themed,
)
from cas_core.estimates.mistakes import Mistakes

_FULL_ORANGE = 0.25  # at least, so that a rare mistake stays pale
_MOST_UNDOTTED, _MOST_DOTS = 60, 100
_LEAST_PRINTED = 0.005
_STILL = {"fixedrange": True, "showgrid": False}
_PERCENT_AXIS = {"tickformat": ".0%", "fixedrange": True, "showgrid": True}


def confusion_figure(found: Mistakes, shown: Sequence[int]) -> tuple[go.Figure, Axis]:
    """Draw right answers in blue, and mistakes in orange on a scale of their own."""
    names = found.report.learner.classes
    rows = Axis(names, "Likely class" if found.is_estimated else "True class", shown)
    shares = np.where(found.shares < _LEAST_PRINTED, 0, found.shares)
    worst = np.max(found.confusions["share"].to_numpy(), initial=_FULL_ORANGE)
    shading = Shading("share of the class", ".0%", ORANGES, worst, zeros=False)
    figure = heatmap(shares, rows, Axis(names, "Predicted", shown), shading)
    wrong = figure.data[0]
    values, diagonal = wrong.z, np.eye(len(shown), dtype=bool)
    figure.add_trace(wrong)
    right = np.where(diagonal, values, np.nan)
    figure.data[-1].update(z=right, colorscale=BLUES, zmax=1, showscale=False)
    wrong.z = np.where(diagonal, np.nan, values)
    if len(shown) > _MOST_UNDOTTED:
        figure.add_trace(_dots(found.largest(_MOST_DOTS), rows, worst))
    return figure.update_layout(margin_t=4), rows


def _dots(confusions: pd.DataFrame, axis: Axis, worst: float) -> dict[str, Any]:
    """Return dots on the largest confusions, which cells of a pixel or two would hide."""
    labels = pd.Series(axis.labels, axis.order)
    y, x = (labels.reindex(confusions.index.get_level_values(n)).tolist() for n in (0, 1))
    shares = confusions["share"].tolist()
    return {
        "type": "scatter",
        "mode": "markers",
        "x": x,
        "y": y,
        "customdata": shares,
        "marker": {"color": shares, "colorscale": ORANGES, "cmin": 0, "cmax": worst, "size": 7},
        "hovertemplate": "<b>%{y}</b> taken for <b>%{x}</b>: %{customdata:.0%}<extra></extra>",
        "showlegend": False,
    }


def review_figure(review: pd.DataFrame, sent: int, estimated: bool) -> go.Figure:
    """Draw a `review_curve`, with a mark where `sent` percent go to a person."""
    lines = {
        "best": ("Best possible", {"color": GREY, "width": 1, "dash": "dot"}),
        "by_confidence": ("By the model's confidence", {"color": ORANGE, "width": 1.5}),
        "accuracy": ("By doubt", {"color": BLUE, "width": 3}),
    }
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": name,
            "line": line,
            "x": review["kept"].tolist(),
            "y": review[column].tolist(),
            "customdata": review.index.tolist(),
            "hovertemplate": "%{y:.1%}",
        }
        for column, (name, line) in lines.items()
        if column in review
    ]
    mark = {
        "type": "scatter",
        "x": [review.loc[sent, "kept"]],
        "y": [review.loc[sent, "accuracy"]],
        "marker": {"color": BLUE, "size": 13, "line": {"color": "white", "width": 2}},
        "cliponaxis": False,
        "showlegend": False,
        "hoverinfo": "skip",
    }
    up = "Estimated accuracy on them" if estimated else "Accuracy on them"
    across = {"title": {"text": "Share of the images that the model keeps"}, "hoverformat": ".0%"}
    return themed(
        [*traces, mark],
        hovermode="x unified",
        showlegend=len(traces) > 1,
        legend={"traceorder": "reversed"},
        xaxis=_PERCENT_AXIS | across | {"range": [0, 1.02], "dtick": 0.2},
        yaxis=_PERCENT_AXIS | ACCURACY_AXIS | {"title": {"text": up}},
    )


def recall_changes(
    classes: pd.DataFrame, old: tuple[str, str], new: tuple[str, str], most: int
) -> go.Figure:
    """Draw a line for each class from one recall to another, given as column and name.

    Of more than `most` classes it shows those that change most, either way.
    """
    rows = classes.assign(change=classes[new[0]] - classes[old[0]]).dropna(subset="change")
    rows = rows.loc[rows["change"].abs().nlargest(most).index]
    rows = rows.sort_values(["change", old[0]], ascending=[False, True])
    labels = Axis(list(rows["class"])).labels
    bars = {
        "type": "bar",
        "orientation": "h",
        "base": rows[old[0]].tolist(),
        "x": rows["change"].tolist(),
        "y": labels,
        "width": 0.16,
        "marker": {"color": [GREEN if x > 0 else VERMILION for x in rows["change"]]},
        "showlegend": False,
        "hoverinfo": "skip",
    }
    dots = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": plotly_text(name, 40),
            "x": rows[column].tolist(),
            "y": labels,
            "marker": marker,
            "customdata": rows["images"].tolist(),
            "hovertemplate": "<b>%{y}</b>: %{x:.0%} of %{customdata:,.0f} images<extra></extra>",
        }
        for (column, name), marker in (
            (old, {"color": GREY, "size": 9, "symbol": "square"}),
            (new, {"color": BLUE, "size": 12}),
        )
    ]
    points = [round(100 * change) for change in rows["change"]]
    gains = {
        "type": "scatter",
        "mode": "text",
        "x": [1.1] * len(rows),
        "y": labels,
        "text": [f"{x:+}".replace("-", "−") if x else "0" for x in points],
        "showlegend": False,
        "hoverinfo": "skip",
    }
    across = {"title": {"text": "Recall, and its change in points"}, "range": [-0.03, 1.15]}
    return themed(
        [bars, *dots, gains],
        showlegend=True,
        legend={"itemclick": False, "itemdoubleclick": False},
        xaxis=_PERCENT_AXIS | across | {"tickvals": [0, 0.25, 0.5, 0.75, 1]},
        yaxis={"type": "category", "range": [len(rows) - 0.5, -0.5]} | _STILL,
    )
