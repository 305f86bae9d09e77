"""CAS and its companions along a slider, over K × ε, and by kernel."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from cas_core.display.theme import (
    ACCURACY_AXIS,
    BLUE,
    BLUES,
    FAINT,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    themed,
)

_GAP = 0.06
_FEW_EDGES = 0.01
_MOST_DOTS = 300
_FIXED = {"fixedrange": True, "automargin": True, "zeroline": False, "gridcolor": FAINT}
_FIXED |= {"ticks": "", "showline": False}


class _Line(NamedTuple):
    column: str
    name: str
    colour: str
    dash: str = "solid"


class _Panel(NamedTuple):
    title: str
    lines: list[_Line]
    axis: dict[str, Any]
    if_empty: str = "not measured"


_PANELS = [
    _Panel(
        "CAS and its terms",
        [
            _Line("cas", "CAS", BLUE),
            _Line("same_class", "same class", GREEN, "dash"),
            _Line("other_class", "other class", ORANGE, "dot"),
        ],
        {"rangemode": "tozero"},
    ),
    _Panel(
        "Circuit size",
        [_Line("edges", "edges", PURPLE), _Line("units", "units", GREY, "dash")],
        {"type": "log", "dtick": 1},
    ),
    _Panel(
        "Signal-to-noise",
        [_Line("signal_to_noise", "signal-to-noise", BLUE)],
        {"rangemode": "tozero"},
        "no noise floor",
    ),
    _Panel(
        "Rank stability",
        [_Line("rank_stability", "ρ with the present order", BLUE)],
        {"range": [-1.08, 1.08]},
        "needs three models",
    ),
]
_UNSCORED = [_Panel("Similarity", _PANELS[0].lines[1:], _PANELS[0].axis), *_PANELS[1:3]]
_ACCURACY = _Panel(
    "Source accuracy",
    [_Line("source_accuracy", "source accuracy", BLUE)],
    ACCURACY_AXIS,
)


def curves(table: pd.DataFrame, current: float, symbol: str) -> go.Figure:
    """Panels along the table's first column. A point's `customdata` is its value there."""
    values = table.iloc[:, 0].tolist()
    # Only r changes the classifier, and only then is there an accuracy to set beside CAS.
    panels = [*_PANELS, _ACCURACY] if symbol == "r" else _PANELS if "cas" in table else _UNSCORED
    # The steps of ε and r are ratios, and ε may be 0, so they are spaced evenly.
    x = values if symbol == "K" else list(range(len(values)))
    labels = [tick_label(value) for value in values]
    ticks = {} if symbol == "K" else {"tickvals": x, "ticktext": labels}
    traces, shapes, notes, axes = [], [], [], {}
    for index, panel in enumerate(panels):
        n = index + 1 if index else ""
        start = index * (1 + _GAP) / len(panels)
        end = min(start + (1 + _GAP) / len(panels) - _GAP, 1)
        axes[f"xaxis{n}"] = _FIXED | ticks
        axes[f"xaxis{n}"] |= {"domain": [start, end], "anchor": f"y{n}", "title": {"text": symbol}}
        axes[f"yaxis{n}"] = _FIXED | panel.axis | {"anchor": f"x{n}"}
        traces += [
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": line.name,
                "showlegend": len(panel.lines) > 1,
                "x": x,
                "y": table[line.column].to_numpy(float),
                "xaxis": f"x{n}",
                "yaxis": f"y{n}",
                "line": {"color": line.colour, "dash": line.dash, "width": 2},
                "marker": {"size": 5},
                "customdata": values,
                "hovertemplate": f"{symbol} = %{{customdata}}<br>{line.name}: %{{y:.3~r}}"
                "<extra></extra>",
            }
            for line in panel.lines
        ]
        area = {"xref": f"x{n} domain", "yref": f"y{n} domain", "showarrow": False}
        title = {"text": f"<b>{panel.title}</b>", "xanchor": "left", "yanchor": "bottom"}
        notes.append(area | title | {"x": 0, "y": 1.02})
        if table[panel.lines[0].column].isna().all():
            notes.append(area | {"text": panel.if_empty, "x": 0.5, "y": 0.6})
        if current in values:
            at = x[values.index(current)]
            upright = {"x0": at, "x1": at, "y0": 0, "y1": 1, "line": {"color": GREY, "width": 1}}
            shapes.append({"type": "line", "xref": f"x{n}", "yref": area["yref"]} | upright)
    legend = {"yref": "container", "y": 0, "yanchor": "bottom"}
    return themed(traces, height=310, shapes=shapes, annotations=notes, legend=legend, **axes)


def k_epsilon_heatmap(table: pd.DataFrame, k: int, epsilon: float) -> go.Figure:
    """CAS over K and ε, starred where few edges are left. `customdata` is K, ε and the edges."""
    cas, edges = (table.pivot(index="epsilon", columns="k", values=v) for v in ("cas", "edges"))
    ks, epsilons = cas.columns.tolist(), cas.index.tolist()
    trace = {
        "type": "heatmap",
        "z": cas.to_numpy(float),
        "text": np.where(edges < _FEW_EDGES * edges.max(), "*", ""),
        "texttemplate": "%{z:.2f}%{text}",
        "customdata": [[[x, y, edges.at[y, x]] for x in ks] for y in epsilons],
        "hovertemplate": "K = %{customdata[0]}, ε = %{customdata[1]}<br>CAS %{z:.3f}"
        "<br>%{customdata[2]:,.0f} edges<extra></extra>",
        "colorscale": BLUES,
        "colorbar": {"title": {"text": "CAS"}, "thickness": 10},
        "xgap": 2,
        "ygap": 2,
    }
    x, y = np.interp(k, ks, range(len(ks))), np.interp(epsilon, epsilons, range(len(epsilons)))
    here = {"type": "rect", "x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5}

    def axis(title: str, values: list[float]) -> dict[str, Any]:
        ticks = {"tickvals": list(range(len(values))), "ticktext": list(map(tick_label, values))}
        return _FIXED | ticks | {"title": {"text": title}, "showgrid": False}

    return themed(
        [trace],
        height=340,
        xaxis=axis("K", ks),
        yaxis=axis("ε", epsilons),
        shapes=[here | {"line": {"color": ORANGE, "width": 3}}],
    )


def kernel_strips(
    cells: Mapping[str, tuple[NDArray, NDArray]],
) -> go.Figure:
    """For each kernel, its same-class cells above its other-class cells; of many, quantiles."""
    kinds = [("same class", GREEN, "diamond", -0.17), ("other class", ORANGE, "circle-open", 0.17)]
    traces = []
    for side, (name, colour, symbol, offset) in enumerate(kinds):
        rows = [
            np.quantile(each[side], np.linspace(0, 1, min(len(each[side]), _MOST_DOTS)))
            for each in cells.values()
        ]
        y = np.repeat(np.arange(len(rows)) + offset, list(map(len, rows)))
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": name,
                "x": np.concatenate(rows),
                "y": y + np.random.default_rng(0).uniform(-0.1, 0.1, len(y)),
                "marker": {"color": colour, "symbol": symbol, "size": 6, "opacity": 0.75},
                "hovertemplate": "%{x:.3f}",
            }
        )
    names = {"tickvals": list(range(len(cells))), "ticktext": list(cells)}
    return themed(
        traces,
        height=100 + 55 * len(cells),
        xaxis=_FIXED | {"range": [-0.02, 1.02], "title": {"text": "Similarity of two circuits"}},
        yaxis=_FIXED | names | {"range": [len(cells) - 0.5, -0.5], "showgrid": False},
    )


def tick_label(value: float) -> str:
    return f"{value:.0e}".replace("e-0", "e−") if 0 < value < 0.01 else f"{value:g}"
