"""The lines of a text file, and those that are a list: an image's path, and then its label.

Columns of numbers as spreadsheets write them: 1,234.5 or 1.234,5, with % or a typeset minus.

A file as a table of text: separated cells under a header, JSON records, or parquet columns.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cas_core.data.catalog import MAX_TABLE_BYTES, Problem
from cas_core.data.files import IMAGE_SUFFIXES, name_form
from cas_core.data.images import open_parquet
from cas_core.data.names import clean_name, find_columns, form_of, named
from cas_core.errors import CasError

HEAD = 50  # the header, or a list's first entry, lies within so many lines
LONGEST_LINE = 2_000
_ENTRY = re.compile(
    rf"""["']?(.+\.(?:{"|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)}))["']?"""
    r"""[\s,;|]+([^/\\]*?[^/\\\s,;|])[\s,;|]*""",
    re.IGNORECASE,
)
_BETWEEN = re.compile(r"\s*[\t,;|]\s*")
_NOT_AN_ENTRY = "The line is not an image's path and a label."


_MISSING = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
_TIDY = str.maketrans({"−": "-"} | dict.fromkeys(" \u00a0\u202f'’"))


JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITERS = ",;\t|"

# Whether some cells are the header, given those of the next row.
HeaderTest = Callable[[list[str], list[str]], bool]


class ListLines(NamedTuple):
    rows: dict[int, list[str]]  # the cells of each entry, the path first, by line number
    header: list[str]  # empty, unless a word stands above each column
    problems: list[Problem]


def read_lines(file: Path) -> list[str]:
    from bs4 import UnicodeDammit  # most data sets have no text file to pay its import for

    try:
        if file.stat().st_size > MAX_TABLE_BYTES:
            raise CasError(f"{file} is too large: the limit is {MAX_TABLE_BYTES >> 20} MB.")
        if not (content := file.read_bytes()):
            return []
        text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    except OSError as error:
        raise CasError(f"{file} cannot be read: {error.strerror}.") from error
    return list(io.StringIO(text, newline=None))


def list_lines(file: Path, lines: list[str]) -> ListLines | None:
    """Lines of `path label …`, if most lines are. Whatever stands above the first is a title."""
    entries: dict[int, tuple[str, str]] = {}
    odd, written, title = [], 0, ""
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line.strip(",;") or line.startswith("# "):
            continue
        written += 1
        if match := _ENTRY.fullmatch(line) if len(line) <= LONGEST_LINE else None:
            entries[number] = match[1], match[2]
        elif entries or line.lower().endswith(IMAGE_SUFFIXES):
            odd.append(number)
        else:
            title = line
        if written > HEAD and not entries:
            break
    if 2 * len(entries) <= written:
        return None
    cells = _cells({rest: path for path, rest in entries.values()})
    widths = [len(cells[rest]) for _, rest in entries.values()]
    width = max(set(widths), key=widths.count)
    rows = {
        n: [path, *cells[rest]] for n, (path, rest) in entries.items() if len(cells[rest]) == width
    }
    odd += entries.keys() - rows.keys()
    header = title.split() if width > 1 and len(title.split()) == width + 1 else []
    problems = [Problem(f"{file.name}, line {number}", _NOT_AN_ENTRY) for number in sorted(odd)]
    return ListLines(rows, header, problems)


def _cells(rests: dict[str, str]) -> dict[str, list[str]]:
    """Cut what follows the path into cells. `rests` gives a path for each way that lines end."""
    cells = {rest: _BETWEEN.split(rest) for rest in rests}
    if 2 * sum(len(each) > 1 for each in cells.values()) <= len(cells):
        for cut in (str.split, _last_number, _first_number):
            words = {rest: cut(rest) for rest in rests}
            if _are_columns(words, rests):
                cells = words
                break
    return {rest: [cell.strip("\"'") for cell in each] for rest, each in cells.items()}


def _last_number(rest: str) -> list[str]:
    words = rest.rsplit(maxsplit=1)
    return words if _is_number(words[-1]) else [rest]


def _first_number(rest: str) -> list[str]:
    words = rest.split(maxsplit=1)
    return words if _is_number(words[0]) else [rest]


def _are_columns(words: dict[str, list[str]], paths: dict[str, str]) -> bool:
    """Spaces part `3 0` and `dog clinic`, but not `alarm clock` or `class 3`."""
    width = max(map(len, words.values()))
    whole = [each for each in words.values() if len(each) == width]
    if width < 2 or len(whole) < 0.9 * len(words):
        return False
    for rest, path in paths.items():
        if name_form(rest) in map(name_form, re.split(r"[/\\]", path)):
            return False
    if any(cell.count('"') == 1 for each in whole for cell in each):
        return False
    columns = [set(column) for column in zip(*whole, strict=True)]
    numeric = [all(map(_is_number, column)) for column in columns]
    vary_apart = len(whole) > max(map(len, columns))
    return vary_apart or all(numeric) or (numeric[-1] and len(columns[-1]) == 1)


def _is_number(word: str) -> bool:
    return clean_name(word).removeprefix("-").isdecimal()


def numbers_in(cells: pd.DataFrame, file: str) -> pd.DataFrame:
    """The columns that hold numbers, with NaN where a cell is left open. Rows go by line number.

    A column that reads either way, as 1.500 does, takes the decimal mark of the other columns.
    """
    readings = {name: _readings(cells[name], file) for name in cells}
    certain = {mark for found in readings.values() if len(found) == 1 for mark in found}
    columns = {}
    for name, found in readings.items():
        if likely := [found[mark] for mark in found if mark in certain] or [*found.values()]:
            doubtful = cells[name].str.contains(",")
            if doubtful.any() and not likely[0].rank().equals(likely[-1].rank()):
                line = doubtful.idxmax()
                raise CasError(
                    f"{file}, line {line}: the comma of {cells[name][line]!r} under {name!r} may "
                    "mark decimals or thousands. Save the numbers as in 1234.5."
                )
            columns[name] = likely[0]
    return pd.DataFrame(columns, cells.index)


def _readings(cells: pd.Series, file: str) -> dict[str, pd.Series]:
    """The column's numbers, under each decimal mark that reads them all. Words have none."""
    filled = cells[~cells.str.casefold().isin(_MISSING)]
    tried = {".": _read(filled, ".", ","), ",": _read(filled, ",", ".")}
    best = max(tried.values(), key=pd.Series.count)
    if not best.count():
        return {}
    if best.hasnans:
        line = best.isna().idxmax()
        raise CasError(
            f"{file}, line {line}: {cells[line]!r} under {cells.name!r} is no number, or is "
            "written unlike the others."
        )
    return {mark: values for mark, values in tried.items() if not values.hasnans}


def _read(cells: pd.Series, decimal: str, thousands: str) -> pd.Series:
    digits = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|\d*"
    form = re.compile(
        rf"([+-]?(?=[{decimal}]?\d)(?:{digits})(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?)(%?)"
    )

    def number(cell: str) -> float:
        if not (found := form.fullmatch(cell.translate(_TIDY))):
            return np.nan
        value = float(found[1].replace(thousands, "").replace(decimal, "."))
        return value / 100 if found[2] else value

    return pd.Series([number(cell) for cell in cells], cells.index, float)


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
