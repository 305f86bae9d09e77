"""Reading the lines of lists and manifests."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from cas_core.data.catalog import Problem
from cas_core.data.layouts.columns import clean_name, find_columns, split_named
from cas_core.data.layouts.tree import IMAGE_SUFFIXES
from cas_core.data.limits import MAX_TABLE_BYTES
from cas_core.errors import CasError

TABLE_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_DELIMITERS = ",;\t|"
_HEAD = 50  # the header, or a list's first entry, lies within so many lines
_ENTRY = re.compile(
    rf"""["']?(.+\.(?:{"|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)}))["']?"""
    r"""[\s,;|]+["']?([^\t,;|"/\\]+?)["']?[\s,;]*""",
    re.IGNORECASE,
)
_LONGEST_LINE = 2_000


class Entry(NamedTuple):
    path: str  # as written
    domain: str  # empty where the table names none
    label: str
    split: str


@dataclass(frozen=True)
class Table:
    file: Path
    kind: Literal["lists", "manifest"]
    entries: list[Entry]
    problems: list[Problem]


def read_table(file: Path) -> Table | None:
    """The manifest or list in a text file, if it is either."""
    lines = read_lines(file)
    return _manifest(file, lines) or _list(file, lines)


def read_lines(file: Path) -> list[str]:
    from bs4 import UnicodeDammit  # most data sets have no text file to pay its import for

    try:
        if file.stat().st_size > MAX_TABLE_BYTES:
            raise CasError(f"{file} is too large: the limit is {MAX_TABLE_BYTES >> 20} MB.")
        text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    except OSError as error:
        raise CasError(f"{file} cannot be read: {error.strerror}.") from error
    return list(io.StringIO(text, newline=None))


def _manifest(file: Path, lines: list[str]) -> Table | None:
    for (start, line), delimiter in itertools.product(enumerate(lines[:_HEAD]), _DELIMITERS):
        header = next(
            csv.reader([line[:_LONGEST_LINE]], delimiter=delimiter, skipinitialspace=True)
        )
        columns = find_columns(file, header)
        if {"path", "class"} <= columns.keys():
            table = Table(file, "manifest", [], [])
            for number, cells in _rows(file, lines, start + 1, delimiter):
                _add_row(table, number, cells, header, columns)
            return table
    return None


def _rows(
    file: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise CasError(f"{file.name}, line {number}: a quote is never closed.") from error


def _add_row(
    table: Table, number: int, cells: list[str], header: list[str], columns: dict[str, int]
) -> None:
    if cells == header or not "".join(cells).strip():
        return
    where = f"{table.file.name}, line {number}"
    row = {role: cells[n].strip() if n < len(cells) else "" for role, n in columns.items()}
    if any("\n" in cell for cell in row.values()):
        raise CasError(f"{where}: a quote is never closed, or a cell holds a line break.")
    row |= {role: clean_name(cell) for role, cell in row.items() if role != "path"}
    if "".join(cells[len(header) :]).strip():
        table.problems.append(Problem(where, "The row has more cells than the header."))
    elif empty := [role for role, cell in row.items() if not cell and role != "split"]:
        table.problems.append(Problem(where, f"The row has no {empty[0]}."))
    else:
        split = split_named(row.get("split", ""), where)
        table.entries.append(Entry(row["path"], row.get("domain", ""), row["class"], split))


def _list(file: Path, lines: list[str]) -> Table | None:
    """Lines of `path label`, if most lines are. Whatever stands above the first is a title."""
    table = Table(file, "lists", [], [])
    written = 0
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line.strip(",;") or line.startswith("# "):
            continue
        written += 1
        match = _ENTRY.fullmatch(line) if len(line) <= _LONGEST_LINE else None
        if match and (label := clean_name(match[2])):
            table.entries.append(Entry(match[1], "", label, ""))
        elif table.entries or line.lower().endswith(IMAGE_SUFFIXES):
            where = f"{file.name}, line {number}"
            table.problems.append(Problem(where, "The line is not an image's path and a label."))
        if written > _HEAD and not table.entries:
            break
    return table if 2 * len(table.entries) > written else None
