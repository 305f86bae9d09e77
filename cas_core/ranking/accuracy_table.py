"""A paper's main table: the accuracy of each way of training, on each held-out domain.

It is given as CSV, as HTML and as LaTeX, in which no cell is read as a command.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import isnan
from typing import NamedTuple

import pandas as pd

from cas_core.display.text import Markup, csv_bytes, render
from cas_core.errors import Undefined
from cas_core.study.learner import Learner
from cas_core.study.pools import learner_labels, twin_key
from cas_core.study.reader import StudyReader

_SIGNS = {sign: "\\" + sign for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    # The default font has other glyphs in these places.
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, they would belong to the command that ends the last.
    "[": "{[}",
    "*": "{*}",
    "ρ": r"$\rho$",
    "±": r"$\pm$",
    "·": r"$\cdot$",
    "†": r"\dag{}",
    "–": "--",
}
_SPECIAL = re.compile("|".join(map(re.escape, _SIGNS)))
_BLANK = re.compile(r"[\s\x00-\x1f\x7f]+")
_LIGATURE = re.compile(r"-(?=-)")


class SeedMean(NamedTuple):
    """One accuracy, over the seeds."""

    mean: float  # NaN with no seed
    deviation: float  # the sample's; NaN with fewer than two
    seeds: int


class TrainingRow(NamedTuple):
    """One way of training."""

    model: str
    cells: list[SeedMean]  # one a domain
    average: SeedMean  # of each seed's mean over the domains, for the seeds that have them all


class AccuracyTable(NamedTuple):
    """A row for each way of training, and a column for each held-out domain."""

    domains: list[str]
    rows: list[TrainingRow]


def accuracy_table(study: StudyReader) -> AccuracyTable:
    """Return the table of the latest data with held-out results. It holds no repair."""
    results = list(_results(study))
    if not results:
        raise Undefined("The accuracy table needs results on a held-out domain. There are none.")
    latest = study.catalog_of(results[0][0]).fingerprints
    ways: dict[Hashable, dict[Learner, float]] = defaultdict(dict)
    for learner, accuracy in results:
        if study.catalog_of(learner).fingerprints == latest:
            data = frozenset([*learner.fold.sources, learner.held_out]), learner.classes
            ways[twin_key(learner, "seed"), data][learner] = accuracy

    domains = sorted({learner.held_out for way in ways.values() for learner in way})
    labels = learner_labels([_without_seed(next(iter(way))) for way in ways.values()])
    rows = []
    for label, way in zip(labels.values(), ways.values(), strict=True):
        runs = pd.Series({(x.spec.seed, x.held_out): accuracy for x, accuracy in way.items()})
        by_seed = runs.unstack().reindex(columns=domains)
        cells = [_over_seeds(by_seed[domain]) for domain in domains]
        rows.append(TrainingRow(label, cells, _over_seeds(by_seed.mean(axis=1, skipna=False))))
    return AccuracyTable(domains, rows)


def has_held_out_results(study: StudyReader) -> bool:
    """Return whether any model has an accuracy on a held-out domain."""
    return any(_results(study))


def _results(study: StudyReader) -> Iterator[tuple[Learner, float]]:
    for learner in (learner for fold in study.folds for learner in fold.learners):
        with suppress(Undefined):
            yield learner, learner.target_accuracy()


def _over_seeds(accuracies: pd.Series) -> SeedMean:
    return SeedMean(float(accuracies.mean()), float(accuracies.std()), int(accuracies.count()))


def _without_seed(learner: Learner) -> Learner:
    """Return the model with seed 0, so that its label, which is for all seeds, names none."""
    spec = learner.spec.model_copy(update={"seed": 0})
    record = learner.record.model_copy(update={"spec": spec})
    return replace(learner, record=record)


def tabular(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a `booktabs` table, with names in its first column and figures in the others."""
    opening = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule"]
    lines = [_line(header), r"\midrule", *map(_line, rows)]
    return "\n".join([*opening, *lines, r"\bottomrule", r"\end{tabular}", ""])


def latex_table(scores: pd.DataFrame) -> str:
    """Return the back-test's summary as LaTeX."""
    rows = (
        [str(name), *("–" if pd.isna(value) else f"{value:.3f}" for value in row)]
        for name, row in scores.iterrows()
    )
    return tabular(["Score", *map(str, scores.columns)], rows)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(map(_text, cells)) + r" \\"


def _text(cell: str) -> str:
    escaped = (
        _SPECIAL.sub(lambda sign: _SIGNS[sign[0]], part)
        for part in _LIGATURE.split(_BLANK.sub(" ", cell))
    )
    return "-{}".join(escaped)


def accuracy_csv(table: AccuracyTable) -> bytes:
    """Return the table as CSV of unrounded fractions. The last columns are the average's."""
    columns = [f"{domain} {part}" for domain in table.domains for part in SeedMean._fields]
    rows = [
        [row.model, *(number for cell in row.cells for number in cell), *row.average]
        for row in table.rows
    ]
    return csv_bytes(pd.DataFrame(rows, columns=["model", *columns, *SeedMean._fields]))


def accuracy_latex(table: AccuracyTable) -> str:
    """Return the table as LaTeX, in per cent."""
    header, *rows = _lines(table)
    about = "% Held-out accuracy in per cent: mean and sample deviation over seeds."
    return f"{about} Needs booktabs.\n{tabular(header, rows)}"


def accuracy_html(table: AccuracyTable) -> Markup:
    """Return the table as HTML, with links that download it."""
    header, *rows = _lines(table)
    files = {"csv": accuracy_csv(table), "tex": accuracy_latex(table).encode()}
    return render("accuracy.html", header=header, rows=rows, files=files)


def _lines(table: AccuracyTable) -> list[list[str]]:
    """Return the header and the rows as text. A single domain gets no average."""
    averaged = len(table.domains) > 1
    columns = [*table.domains, "Average"] if averaged else table.domains
    lines = [["Model", "Seeds", *columns]]
    for row in table.rows:
        cells = [*row.cells, row.average] if averaged else row.cells
        seeds = max(cell.seeds for cell in cells)
        lines.append([row.model, str(seeds), *(_figure(cell, seeds) for cell in cells)])
    return lines


def _figure(cell: SeedMean, seeds: int) -> str:
    """Return a cell as text. One with fewer seeds than its row says how many."""
    if not cell.seeds:
        return "–"
    text = " ± ".join(f"{100 * x:.1f}" for x in (cell.mean, cell.deviation) if not isnan(x))
    return f"{text} (n = {cell.seeds})" if cell.seeds < seeds else text
