"""Each class's drift beside its noise floor, and beside its recall."""

from itertools import cycle

import pandas as pd
import plotly.graph_objects as go

from cas_core.analysis.classes.domains import Recalls
from cas_core.figures.heatmaps import Axis
from cas_core.figures.theme import BLUE, CATEGORIES, FAINT, GREY, SYMBOLS, VERMILION, themed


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


def drift_beside_recall(classes: pd.DataFrame, recalls: Recalls) -> go.Figure:
    """`classes` has `class`, `drift` and `drifting`, by number and in the order to draw."""
    labels, table = Axis(list(classes["class"])).labels, recalls.table.loc[classes.index]
    along = {"type": "bar", "orientation": "h", "y": labels, "showlegend": False}
    drift = along | {
        "x": classes["drift"].tolist(),
        "marker": {"color": [VERMILION if each else GREY for each in classes["drifting"]]},
        "texttemplate": "%{x:.2f}",
        "constraintext": "none",
        "customdata": classes.index.tolist(),
        "hovertemplate": "<b>%{y}</b><br>drift %{x:.2f}<extra></extra>",
    }
    lowest, highest = table.min(axis=1), table.max(axis=1)
    span = along | {"xaxis": "x2", "base": lowest.tolist(), "x": (highest - lowest).tolist()}
    span |= {"width": 0.15, "marker": {"color": FAINT}, "hoverinfo": "skip"}
    names = Axis([name + " (estimated)" * (name in recalls.estimated) for name in table]).labels
    points = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "xaxis": "x2",
            "x": table[domain].tolist(),
            "y": labels,
            "marker": {"color": colour, "symbol": symbol, "size": 9},
            "cliponaxis": False,
            "customdata": classes.index.tolist(),
            "hovertemplate": "<b>%{y}</b><br>recall %{x:.0%}",
        }
        for domain, name, colour, symbol in zip(table, names, cycle(CATEGORIES), cycle(SYMBOLS))
    ]
    axis = {"fixedrange": True, "automargin": True, "showgrid": True, "gridcolor": FAINT}
    recall = {"domain": [0.45, 0.98], "range": [0, 1.02], "tickformat": ".0%", "anchor": "y"}
    return themed(
        [drift, span, *points],
        barmode="overlay",
        bargap=0.3,
        showlegend=True,
        legend={"x": 1, "xanchor": "right"},
        xaxis=axis | {"domain": [0, 0.38], "rangemode": "tozero", "title": {"text": "Drift"}},
        xaxis2=axis | recall | {"title": {"text": "Recall"}},
        yaxis={"type": "category", "autorange": "reversed", "showgrid": False, "fixedrange": True},
    )
