"""The similarity matrix S as a map whose cells can be clicked."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from cas_core.figures.heatmaps import (
    Axis,
    Shading,
    drift_marks,
    entanglement_marks,
    heatmap,
    outline,
)
from cas_core.study.class_order import notable
from cas_core.study.drift import Drift
from cas_core.study.selection import Selection
from pages.parts.charts import Click, chart
from pages.parts.links import change

MOST_LEGIBLE = 22


def cell_of(chosen: Selection) -> tuple[int, int]:
    return chosen.cls, chosen.cls if chosen.other is None else chosen.other


def legible_classes(chosen: Selection) -> list[int]:
    """All classes or, where their labels would not fit, the notable ones and the chosen."""
    if len(chosen.classes) <= MOST_LEGIBLE:
        return list(range(len(chosen.classes)))
    return sorted(notable(chosen.drift, MOST_LEGIBLE, cell_of(chosen)))


def similarity_axes(drift: Drift, shown: Sequence[int]) -> tuple[Axis, Axis]:
    sources = drift.learner.fold.sources
    titles = [name if name in sources else f"{name} (held out)" for name in drift.pair or ()]
    first, second = titles or ("In one source domain", "In another")
    return Axis(drift.learner.classes, first, shown), Axis(drift.learner.classes, second, shown)


def similarity_figure(drift: Drift, shown: Sequence[int]) -> tuple[go.Figure, Axis, Axis]:
    rows, columns = similarity_axes(drift, shown)
    marks = [drift_marks(np.diag(drift.found.drifting)), entanglement_marks(drift.found.entangled)]
    return heatmap(drift.matrix, rows, columns, Shading("similarity"), marks), rows, columns


def similarity_map(
    chosen: Selection, height: int = 380, shown: Sequence[int] | None = None
) -> None:
    """A click chooses the cell's row as the class, and its column as the second class."""
    figure, rows, columns = similarity_figure(chosen.drift, shown or legible_classes(chosen))
    outline(figure, rows, columns, cell_of(chosen))
    figure.layout.uirevision = str(rows.order)  # keeps the zoom
    chart(figure, "similarity", lambda click: choose_cell(chosen, rows, click), height)


def choose_cell(chosen: Selection, classes: Axis, click: Click) -> None:
    row, column = classes.index_of(click.y), classes.index_of(click.x)
    if row is not None and column is not None:
        other = None if row == column else chosen.classes[column]
        change(chosen, cls=chosen.classes[row], other=other)
