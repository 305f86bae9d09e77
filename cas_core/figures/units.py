"""What single units do: their effects, and the accuracy that is lost without them."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cas_core.figures.text import plotly_text
from cas_core.figures.theme import BLUE, DIVERGING, FAINT, GREY, VERMILION, themed

MOST_CLASSES = 12

_FIXED = {"fixedrange": True, "automargin": True, "ticks": "", "showline": False}


def effect_map(effects: pd.DataFrame, chosen: list[str]) -> go.Figure:
    """Δ by class and domain. Of many classes: the `chosen`, and those that the unit moves most."""
    size = effects.abs().max().fillna(0).mask(effects.columns.isin(chosen), np.inf)
    shown = effects.loc[:, effects.columns.isin(size.nlargest(MOST_CLASSES).index)].T
    reach = float(np.nan_to_num(shown.abs().max(axis=None))) or 1.0
    rows = [_bold(plotly_text(name, 14), name in chosen) for name in shown.index]
    trace = {
        "type": "heatmap",
        "z": shown.to_numpy(),
        "text": shown.map(lambda x: "" if np.isnan(x) else _short(x, reach)).to_numpy(),
        "texttemplate": "%{text}",
        "textfont": {"size": 11},
        "customdata": [[plotly_text(f"{c} in {d}") for d in shown] for c in shown.index],
        "hovertemplate": "%{customdata}: Δ = %{z:.3g}<extra></extra>",
        "colorscale": DIVERGING,
        "zmin": -1.4 * reach,
        "zmax": 1.4 * reach,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    return themed(
        [trace],
        height=50 + 21 * len(shown),
        margin={"t": 8, "b": 0, "l": 0, "r": 0},
        xaxis=_ticks([plotly_text(name, 12) for name in shown]) | {"side": "bottom"},
        yaxis=_ticks(rows) | {"autorange": "reversed"},
    )


def knock_out_arrows(table: pd.DataFrame) -> go.Figure:
    """Each class's recall before and after, in a panel a domain; of many, those that move most."""
    moved = table["change"].abs().groupby(table["class"], sort=False).max()
    classes = list(moved.index[moved.index.isin(moved.nlargest(2 * MOST_CLASSES).index)])
    panels = table[table["class"].isin(classes)].groupby("domain", sort=False)
    traces, axes = [], {}
    for panel, (domain, rows) in enumerate(panels):
        y = [classes.index(name) for name in rows["class"]]
        common = {"type": "scatter", "xaxis": f"x{panel + 1}", "showlegend": panel == 0}
        hover = {
            "y": y,
            "customdata": [plotly_text(name) for name in rows["class"]],
            "hovertemplate": "%{customdata}: %{x:.1%}",
        }
        changes = [f"  {100 * x:+.0f}  ".replace("-", "−") if x else "" for x in rows["change"]]
        traces += [
            common
            | {
                "x": np.c_[rows["before"], rows["after"], np.full(len(y), np.nan)].ravel(),
                "y": np.repeat(y, 3),
                "mode": "lines",
                "line": {"color": VERMILION, "width": 2},
                "showlegend": False,
                "hoverinfo": "skip",
            },
            common
            | hover
            | {
                "name": "before",
                "x": rows["before"],
                "mode": "markers",
                "marker": {"symbol": "circle-open", "size": 12, "color": GREY},
            },
            common
            | hover
            | {
                "name": "after (change in points)",
                "x": rows["after"],
                "mode": "markers+text",
                "marker": {"size": 7, "color": VERMILION},
                "text": changes,
                "textposition": np.where(rows["change"] < 0, "middle left", "middle right"),
                "cliponaxis": False,
            },
        ]
        axes[f"xaxis{panel + 1 if panel else ''}"] = _FIXED | {
            "domain": [panel / len(panels) + 0.02, (panel + 1) / len(panels) - 0.02],
            "range": [-0.1, 1.1],
            "tickformat": ".0%",
            "zeroline": False,
            "title": {"text": f"Recall in {plotly_text(domain, 30)}"},
        }
    names = _ticks([plotly_text(name, 22) for name in classes])
    return themed(
        traces,
        height=120 + 26 * len(classes),
        yaxis=names | {"range": [len(classes) - 0.5, -0.5], "showgrid": True, "gridcolor": FAINT},
        **axes,
    )


def sufficiency_bars(table: pd.DataFrame) -> go.Figure:
    """Recall and false positives in a row for each circuit and each choice of units."""
    labels = [
        f"{plotly_text(row['class'], 18)} in {plotly_text(row['domain'], 18)}: "
        + _bold(row["on"], row["on"] == "circuit only")
        for _, row in table.iterrows()
    ]
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "x": table[column],
            "xaxis": axis,
            "marker": {"color": np.where(table["on"] == "circuit only", BLUE, GREY)},
            "texttemplate": "%{x:.1%}",
            "textposition": "outside",
            "cliponaxis": False,
            "hoverinfo": "skip",
        }
        for column, axis in (("recall", "x"), ("false_positive_rate", "x2"))
    ]
    share = _FIXED | {"range": [0, 1.15], "tickformat": ".0%", "dtick": 0.25}
    return themed(
        traces,
        height=90 + 26 * len(table),
        showlegend=False,
        yaxis=_ticks(labels) | {"autorange": "reversed"},
        xaxis=share | {"domain": [0, 0.48], "title": {"text": "Recall (higher is better)"}},
        xaxis2=share
        | {"domain": [0.52, 1], "title": {"text": "False positives (lower is better)"}},
    )


def _ticks(labels: list[str]) -> dict[str, Any]:
    """Positions, since shortened names may coincide and Plotly would read `1` as a number."""
    return _FIXED | {"tickvals": list(range(len(labels))), "ticktext": labels, "showgrid": False}


def _bold(text: str, bold: bool) -> str:
    return f"<b>{text}</b>" if bold else text


def _short(value: float, largest: float) -> str:
    """With as many decimals as give the largest value two digits."""
    decimals = max(0, 1 - int(np.floor(np.log10(largest))))
    return f"{round(value, decimals) + 0:.{decimals}f}".replace("-", "−")
