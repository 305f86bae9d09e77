"""The similarity matrix S as a map whose cells can be clicked."""

from collections.abc import Sequence

from cas_core.analysis.classes.class_order import notable
from cas_core.figures.heatmaps import (
    Axis,
    place,
)
from cas_core.figures.similarity import MOST_LEGIBLE, similarity_figure
from pages.parts.shell.links import change
from pages.parts.shell.selection import Selection
from pages.parts.widgets.charts import Click, chart


def cell_of(chosen: Selection) -> tuple[int, int]:
    return chosen.cls, chosen.cls if chosen.other is None else chosen.other


def legible_classes(chosen: Selection, most: int = MOST_LEGIBLE) -> list[int]:
    """All classes or, where their labels would not fit, the notable ones and the chosen."""
    if len(chosen.classes) <= most:
        return list(range(len(chosen.classes)))
    return sorted(notable(chosen.drift, most, cell_of(chosen)))


def similarity_map(
    chosen: Selection, height: int = 380, shown: Sequence[int] | None = None
) -> None:
    """A click chooses the cell's row as the class, and its column as the second class."""
    figure, rows, columns = similarity_figure(chosen.drift, shown or legible_classes(chosen))
    framed = place(rows, columns, cell_of(chosen))
    chart(figure, "similarity", lambda click: choose_cell(chosen, rows, click), height, framed)


def choose_cell(chosen: Selection, classes: Axis, click: Click) -> None:
    row, column = classes.index_of(click.y), classes.index_of(click.x)
    if row is not None and column is not None:
        other = None if row == column else chosen.classes[column]
        change(chosen, cls=chosen.classes[row], other=other)
