"""Heatmaps over classes: similarity, confusion, and class by domain."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from cas_core.display.text import plotly_text
from cas_core.display.theme import BLUES, ORANGE, VERMILION, Scale, themed

_MOST_ROOMY = 7
_MOST_NUMBERED = 10
_MOST_SPACED = 40
_MOST_MARKS = 1500
_LONGEST_LABEL = 18


class Axis(NamedTuple):
    names: Sequence[str]
    title: str = ""
    shown: Sequence[int] | None = None  # which names, in which order; all by default

    @property
    def order(self) -> list[int]:
        return list(range(len(self.names)) if self.shown is None else self.shown)

    @property
    def labels(self) -> list[str]:
        """Shortened where that leaves them distinct: Plotly would merge equal ones."""
        short = [plotly_text(name, _LONGEST_LABEL) for name in self.names]
        uses = Counter(short)
        return [short[i] if uses[short[i]] == 1 else plotly_text(self.names[i]) for i in self.order]

    def index_of(self, label: str) -> int | None:
        """The number of the name behind a label, as a click reports it."""
        return dict(zip(self.labels, self.order, strict=True)).get(str(label))


class Shading(NamedTuple):
    quantity: str
    form: str = ".2f"
    scale: Scale = BLUES
    top: float = 1
    zeros: bool = True  # whether a 0 is printed


class Marks(NamedTuple):
    name: str
    cells: NDArray[np.bool_]
    symbol: str
    colour: str


def drift_marks(cells: NDArray[np.bool_]) -> Marks:
    return Marks("drifts", cells, "triangle-up", VERMILION)


def entanglement_marks(cells: NDArray[np.bool_]) -> Marks:
    return Marks("entangled", cells, "diamond", ORANGE)


def heatmap(
    values: NDArray[Any], rows: Axis, columns: Axis, shading: Shading, marks: Sequence[Marks] = ()
) -> go.Figure:
    """Small maps print their numbers; large ones zoom, and label what there is room for."""
    cut = np.ix_(rows.order, columns.order)
    shown, x, y = values[cut].astype(np.float32), columns.labels, rows.labels
    size = max(shown.shape)
    numbered = size <= _MOST_NUMBERED
    gap = 2 if size <= _MOST_NUMBERED else int(size <= _MOST_SPACED)
    cells = {
        "type": "heatmap",
        "z": shown,
        "x": x,
        "y": y,
        "zmin": 0,
        "zmax": shading.top,
        "colorscale": shading.scale,
        "xgap": gap,
        "ygap": gap,
        "showscale": not numbered,
        "colorbar": {"thickness": 8, "outlinewidth": 0, "len": 0.6, "tickformat": shading.form},
        "hoverongaps": False,
        "hovertemplate": (
            f"{_prefix(rows)}<b>%{{y}}</b><br>{_prefix(columns)}<b>%{{x}}</b>"
            f"<br>{shading.quantity} %{{z:{shading.form}}}<extra></extra>"
        ),
    }
    traces: list[dict[str, Any]] = [cells]
    if numbered:
        # A heatmap's own text picks its colour as if the cells were opaque.
        filled = ~np.isnan(shown) & ((shown != 0) | shading.zeros)
        text = [format(value, shading.form) for value in shown[filled]]
        traces.append(_at(filled, x, y) | {"mode": "text", "text": text, "showlegend": False})
    for each in marks:
        marker = {"symbol": each.symbol, "color": each.colour, "size": 10, "angle": 180}
        key = {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "marker": marker}
        # The legend has a trace of its own: it would copy the shift that clears a cell's number.
        drawn = marker | {
            "size": 10 if size <= _MOST_ROOMY else 7,
            "standoff": numbered * (13 if size <= _MOST_ROOMY else 10),
            "line": {"color": "white", "width": 0.7 if size <= _MOST_SPACED else 0},
        }
        where = _at(each.cells[cut], x, y) | {"name": each.name, "showlegend": False}
        traces += [key | {"name": each.name}, where | {"mode": "markers", "marker": drawn}]
    angles = [0, -45 if len(x) <= _MOST_NUMBERED else -90]
    still = size <= _MOST_SPACED
    return themed(
        traces,
        xaxis=_layout(columns, still) | {"range": [-0.5, len(x) - 0.5], "autotickangles": angles},
        yaxis=_layout(rows, still) | {"range": [len(y) - 0.5, -0.5]},
        margin={"t": 36},
        showlegend=bool(marks),
        legend={"itemclick": False, "itemdoubleclick": False},
    )


def place(rows: Axis, columns: Axis, cell: tuple[int, int]) -> tuple[int, int] | None:
    """The (x, y) at which a (row, column) is drawn, if it is."""
    if cell[0] in rows.order and cell[1] in columns.order:
        return columns.order.index(cell[1]), rows.order.index(cell[0])
    return None


def _prefix(axis: Axis) -> str:
    return f"{plotly_text(axis.title)}: " if axis.title else ""


def _at(cells: NDArray[np.bool_], x: list[str], y: list[str]) -> dict[str, Any]:
    rows, columns = (index[:_MOST_MARKS] for index in np.nonzero(cells))
    return {
        "type": "scatter",
        "x": [x[column] for column in columns],
        "y": [y[row] for row in rows],
        "hoverinfo": "skip",
    }


def _layout(axis: Axis, still: bool) -> dict[str, Any]:
    return {
        "type": "category",
        "title": {"text": plotly_text(axis.title), "standoff": 12},
        "showline": False,
        "ticks": "",
        "showgrid": False,
        "fixedrange": still,
        "dtick": 1 if still else None,
    }
