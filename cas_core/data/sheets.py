"""A file as a table of text: separated cells under a header, JSON records, or parquet columns."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cas_core.data.catalog import Problem
from cas_core.data.layouts.columns import find_columns, form_of, named
from cas_core.data.layouts.text import HEAD, LONGEST_LINE, read_lines
from cas_core.data.rows import open_parquet
from cas_core.errors import CasError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITERS = ",;\t|"

# Whether some cells are the header, given those of the next row.
HeaderTest = Callable[[list[str], list[str]], bool]


@dataclass(frozen=True, eq=False)
class Sheet:
    file: Path
    cells: pd.DataFrame  # stripped text, by line number and heading
    problems: tuple[Problem, ...] = ()  # the rows that could not be cut into cells

    @property
    def header(self) -> list[str]:
        return list(self.cells.columns)

    def place(self, line: int) -> str:
        return _place(self.file, line)


def read_columns(file: Path, *names: str) -> pd.DataFrame:
    """A table whose header holds `names`, as stripped text by line number.

    Those columns come first, spelled as asked; `path` and `class` also go by their usual other
    names. The rest keep their headings. Whatever cannot be read raises a `CasError`.
    """

    def headings(header: Sequence[str]) -> dict[str | None, str]:
        usual = find_columns(file, header) if {"path", "class"} & set(names) else {}
        return {named(header, name) or usual.get(name): name for name in names}

    def is_header(header: list[str], _: list[str]) -> bool:
        if None in (found := headings(header)):
            return False
        forms = [form_of(heading) or heading for heading in header if heading]
        if twice := [h for h in header if header.count(h) > 1 and h] or [
            str(h) for h in found if forms.count(form_of(str(h))) > 1
        ]:
            raise CasError(f"{file.name} has two columns named {twice[0]!r}. Rename one.")
        return True

    if not (sheet := read_sheet(file, is_header)):
        wanted = " and ".join(map(repr, names))
        raise CasError(
            f"{file.name} has no header with the column{'s' * (len(names) > 1)} {wanted}."
        )
    for problem in sheet.problems:
        raise CasError(f"{problem.path}: {problem.reason}")
    cells = sheet.cells.rename(columns=headings(sheet.header))
    return cells[list(dict.fromkeys([*names, *cells.columns]))]


def read_sheet(file: Path, *tests: HeaderTest, lines: list[str] | None = None) -> Sheet | None:
    """The table under the header that passes the earliest test. What stands above is a title."""
    if file.suffix.lower() == ".parquet":
        with open_parquet(file) as parquet:
            sheet = Sheet(file, parquet_cells(parquet))
        first = [str(cell) for cell in sheet.cells.head(1).to_numpy().flat]
        return sheet if any(test(sheet.header, first) for test in tests) else None
    lines = read_lines(file) if lines is None else lines
    if file.suffix.lower() in JSON_SUFFIXES:
        return _from_json(file, lines, tests)
    for test in tests:
        for start, delimiter, header, below in _possible_headers(lines):
            if test(header, below):
                return _delimited(file, lines, start, delimiter, header)
    return None


def as_cells(rows: Mapping[int, Sequence[str]], header: Sequence[str]) -> pd.DataFrame:
    """A column with no heading, or one that is taken, is called by its number."""
    names = [
        heading if heading and heading not in header[:n] else f"column {n + 1}"
        for n, heading in enumerate(header)
    ]
    cells = pd.DataFrame(list(rows.values()), list(rows), names, dtype=str)
    return cells[
        [name for name, heading in zip(names, header, strict=True) if heading or cells[name].any()]
    ]


def parquet_cells(parquet: Any) -> pd.DataFrame:
    """All columns but the images. Integers take the names in the schema, where -1 is no label."""
    schema = parquet.schema_arrow
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (ValueError, KeyError, TypeError):
        features = {}
    columns = {}
    for field in schema:
        if not any(
            word in str(field.type) for word in ("binary", "struct", "item: f", "element: f")
        ):
            feature = features.get(field.name)
            names = dict(enumerate(feature.get("names") or ())) if isinstance(feature, dict) else {}
            values = parquet.read([field.name]).column(0).to_pylist()
            columns[field.name] = [
                _text(names.get(value) if names and isinstance(value, int) else value)
                for value in values
            ]
    return pd.DataFrame(columns, range(parquet.metadata.num_rows), dtype=str)


def _possible_headers(lines: list[str]) -> Iterator[tuple[int, str, list[str], list[str]]]:
    """The first lines, each cut at every delimiter and with the next: the most cells first."""
    head = [
        (n, line) for n, line in enumerate(lines[: HEAD + 1]) if line.strip(f' \n"{_DELIMITERS}')
    ]
    for (number, line), (_, below) in zip(head, [*head[1:], (0, "")], strict=False):
        for delimiter in sorted(_DELIMITERS, key=lambda each: -len(_cut(line, each))):
            yield number + 1, delimiter, _cut(line, delimiter), _cut(below, delimiter)


def _cut(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line[: 10 * LONGEST_LINE]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _delimited(
    file: Path, lines: list[str], start: int, delimiter: str, header: list[str]
) -> Sheet:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows, problems, number = {}, [], start + 1
    try:
        for written in reader:
            cells = [cell.strip() for cell in written]
            if any(cells[len(header) :]):
                problems.append(
                    Problem(_place(file, number), "The row has more cells than the header.")
                )
            elif any(cells) and cells != header:
                rows[number] = (cells + [""] * len(header))[: len(header)]
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise CasError(f"{_place(file, number)}: a quote is never closed.") from error
    return Sheet(file, as_cells(rows, header), tuple(problems))


def _from_json(file: Path, lines: list[str], tests: Iterable[HeaderTest]) -> Sheet | None:
    """A record on each line, or one array of them."""
    written = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    if next(iter(written.values()), "").lstrip().startswith("["):
        records = dict(enumerate(_parsed("".join(lines)) or (), 1))
    else:
        records = {number: _parsed(line) for number, line in written.items()}
    good = {number: record for number, record in records.items() if isinstance(record, dict)}
    keys = list(dict.fromkeys(key for record in good.values() for key in record))
    rows = {number: [_text(record.get(key)) for key in keys] for number, record in good.items()}
    header = [key.strip() for key in keys]
    if not any(test(header, first) for first in list(rows.values())[:1] for test in tests):
        return None
    problems = (
        Problem(_place(file, n), "This is no JSON record.") for n in records if n not in good
    )
    return Sheet(file, as_cells(rows, header), tuple(problems))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _text(value: Any) -> str:
    """As a CSV file would hold it. Hugging Face writes an image as `{"path": …}`."""
    if isinstance(value, dict):
        value = value.get("path")
    return "" if value is None else str(value).strip()


def _place(file: Path, line: int) -> str:
    kind = "row" if file.suffix.lower() in (".parquet", ".json") else "line"
    return f"{file.name}, {kind} {line}"
