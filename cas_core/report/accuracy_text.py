"""The accuracy table as CSV, as LaTeX and in the report."""

from math import isnan

import pandas as pd

from cas_core.analysis.models.accuracy_table import AccuracyTable, Cell
from cas_core.figures.text import csv_bytes
from cas_core.report.latex import tabular
from cas_core.report.markup import Markup
from cas_core.report.rendering import render


def accuracy_csv(table: AccuracyTable) -> bytes:
    """Unrounded fractions. The last three columns are the average's."""
    columns = [f"{domain} {part}" for domain in table.domains for part in Cell._fields]
    rows = [
        [row.model, *(number for cell in row.cells for number in cell), *row.average]
        for row in table.rows
    ]
    return csv_bytes(pd.DataFrame(rows, columns=["model", *columns, *Cell._fields]))


def accuracy_latex(table: AccuracyTable) -> str:
    header, *rows = _lines(table)
    about = "% Held-out accuracy in per cent: mean and sample deviation over seeds."
    return f"{about} Needs booktabs.\n{tabular(header, rows)}"


def accuracy_html(table: AccuracyTable) -> Markup:
    header, *rows = _lines(table)
    files = {"csv": accuracy_csv(table), "tex": accuracy_latex(table).encode()}
    return render("accuracy.html", header=header, rows=rows, files=files)


def _lines(table: AccuracyTable) -> list[list[str]]:
    """One domain is its own average."""
    averaged = len(table.domains) > 1
    lines = [["Model", "Seeds", *table.domains, *["Average"] * averaged]]
    for row in table.rows:
        cells = [*row.cells, *[row.average] * averaged]
        seeds = max(cell.seeds for cell in cells)
        lines.append([row.model, str(seeds), *(_figure(cell, seeds) for cell in cells)])
    return lines


def _figure(cell: Cell, seeds: int) -> str:
    """A cell with fewer seeds than its row says how many."""
    if not cell.seeds:
        return "–"
    numbers = (f"{100 * x:.1f}" for x in (cell.mean, cell.deviation) if not isnan(x))
    return " ± ".join(numbers) + f" (n = {cell.seeds})" * (cell.seeds < seeds)
