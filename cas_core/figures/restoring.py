"""The restore test, as curves over the number of restored units."""

import numpy as np
import plotly.graph_objects as go

from cas_core.analysis.circuits.explanation import Explanation
from cas_core.figures.theme import BLUE, GREY, VERMILION, themed

_LINES = {
    "recall": ("Recall: these units", {"color": BLUE, "width": 3}),
    "random_recall": ("Recall: random units", {"color": GREY, "width": 2}),
    "false_positive_rate": ("False positives", {"color": VERMILION, "width": 2, "dash": "dot"}),
}


def restore_curves(found: Explanation) -> go.Figure:
    """The axis is logarithmic, and has room for no unit at all."""
    counts = found.curve.index.to_numpy()
    traces = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "name": name,
            "x": np.log1p(counts),
            "y": found.curve[column],
            "line": line,
            "marker": {"size": np.where(counts == found.count, 9, 0), "opacity": 1},
            "customdata": counts,
            "hovertemplate": "%{customdata} units: %{y:.0%}<extra></extra>",
        }
        for column, (name, line) in _LINES.items()
    ]
    usual = [n for n in (0, 1, 10, 100, 1000) if n <= found.width]
    apart = [n for n in usual if abs(np.log1p(n) - np.log1p(found.count)) > 0.5]
    ticks = sorted([*apart, found.count])
    figure = themed(
        traces,
        height=250,
        legend={"font": {"size": 11}},
        xaxis={
            "tickvals": np.log1p(ticks),
            "ticktext": [f"<b>{n}</b>" if n == found.count else f"{n:,}" for n in ticks],
            "title": {"text": "Units restored", "standoff": 4},
            "fixedrange": True,
        },
        yaxis={"range": [-0.03, 1.1], "tickformat": ".0%", "dtick": 0.25, "fixedrange": True},
    )
    return figure.add_hline(
        found.source_recall,
        line={"color": GREY, "width": 1, "dash": "dash"},
        annotation={"text": "Recall on the sources", "font": {"size": 11}},
        annotation_position="top left",
    )
