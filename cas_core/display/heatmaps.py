"""Heatmaps over classes. To add one, give `heatmap` a matrix, its two axes and a shading."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from cas_core.display.text import plotly_text
from cas_core.display.theme import BLUES, ORANGE, VERMILION, Scale, themed

# The most classes at which half a page has room for large marks, for numbers, and for every label.
_MOST_ROOMY, _MOST_NUMBERED, _MOST_SPACED = 7, 10, 40
_MOST_MARKS = 1500  # more would slow the browser, and could not be told apart
_LONGEST_LABEL = 18  # letters. The hover box has the same label, so it is cut only where needed
_MARK = "classes"  # tells these heatmaps from other figures
_LETTERS_ACROSS = 60  # more in all the columns' labels, and Plotly stands those upright
_LETTER_PIXELS, _ROW_PIXELS, _FRAME_PIXELS = 6, 16, 90


class Axis(NamedTuple):
    """The names along one side of a heatmap."""

    names: Sequence[str]
    title: str = ""
    shown: Sequence[int] | None = None  # which names, in which order; all by default

    @property
    def order(self) -> list[int]:
        """The numbers of the names that are shown."""
        return list(range(len(self.names)) if self.shown is None else self.shown)

    @property
    def labels(self) -> list[str]:
        """The shown names, cut at their end or else in their middle, as far as they stay distinct.

        Plotly merges equal labels.
        """
        labels = [plotly_text(name, _LONGEST_LABEL) for name in self.names]
        for longer in (_cut_in_the_middle, str):
            uses = Counter(labels)
            labels = [
                label if uses[label] == 1 else plotly_text(longer(name))
                for name, label in zip(self.names, labels, strict=True)
            ]
        return [labels[number] for number in self.order]

    def index_of(self, label: str) -> int | None:
        """Return the number of the name behind a label that a click reports."""
        return dict(zip(self.labels, self.order, strict=True)).get(str(label))


class Shading(NamedTuple):
    """What a heatmap's values are, and how they are printed and coloured."""

    quantity: str
    form: str = ".2f"
    scale: Scale = BLUES
    top: float = 1
    zeros: bool = True  # whether a 0 is printed
    bottom: float = 0  # values beyond `bottom` and `top` get the colour of that end


class Marks(NamedTuple):
    """A symbol on some cells, with its name in the legend."""

    name: str
    cells: NDArray[np.bool_]
    symbol: str
    colour: str


def drift_marks(cells: NDArray[np.bool_], name: str = "drifts") -> Marks:
    """Return the marks of the classes that drift."""
    return Marks(name, cells, "triangle-up", VERMILION)


def entanglement_marks(cells: NDArray[np.bool_]) -> Marks:
    """Return the marks of the entangled pairs."""
    return Marks("entangled", cells, "diamond", ORANGE)


def heatmap(
    values: NDArray[Any], rows: Axis, columns: Axis, shading: Shading, marks: Sequence[Marks] = ()
) -> go.Figure:
    """Return a heatmap. A small one prints its numbers, and a large one can be zoomed."""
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
        "zmin": shading.bottom,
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
        text = [format(value, "z" + shading.form) for value in shown[filled]]
        traces.append(_at(filled, x, y) | {"mode": "text", "text": text, "showlegend": False})
    mark_size, standoff = (10, 13) if size <= _MOST_ROOMY else (7, 10)
    for each in marks:
        marker = {"symbol": each.symbol, "color": each.colour, "size": 10, "angle": 180}
        key = {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "marker": marker}
        # The legend has a trace of its own: it would copy the shift that clears a cell's number.
        drawn = marker | {
            "size": mark_size,
            "standoff": standoff if numbered else 0,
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
        meta=_MARK,
        showlegend=bool(marks),
        legend={"itemclick": False, "itemdoubleclick": False},
    )


def least_height(figure: go.Figure) -> int:
    """Return the pixels that a `heatmap` needs to be legible, or 0 for another figure."""
    if figure.layout.meta != _MARK:
        return 0
    letters = [len(label) for label in figure.data[0].x]
    upright = max(letters) if sum(letters) > _LETTERS_ACROSS else 1
    rows = len(figure.data[0].y) if figure.layout.yaxis.fixedrange else 0
    return _FRAME_PIXELS + _ROW_PIXELS * rows + _LETTER_PIXELS * upright


def place(rows: Axis, columns: Axis, cell: tuple[int, int]) -> tuple[int, int] | None:
    """Return the (x, y) at which a (row, column) is drawn, or None if it is not shown."""
    if cell[0] in rows.order and cell[1] in columns.order:
        return columns.order.index(cell[1]), rows.order.index(cell[0])
    return None


def _cut_in_the_middle(name: str) -> str:
    start = _LONGEST_LABEL // 3
    is_long = len(name) > _LONGEST_LABEL
    return f"{name[:start]}…{name[start + 1 - _LONGEST_LABEL :]}" if is_long else name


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
