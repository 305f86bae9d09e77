"""A user's file as a table of text: separated cells, JSON records, parquet columns, or a list.

`read_columns` is the way in for any table with known headings, and `numbers_in` turns its cells
into numbers. Cells stay text until then, and rows keep their line numbers, so that a message can
name both. The header is the first row that the caller recognises, under any usual separator, and
whatever stands above it is a title.
"""

import csv
import io
import json
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cas_core.data.catalog import MAX_IMAGES, MAX_TABLE_BYTES, Problem
from cas_core.data.formats import IMAGE_SUFFIXES, JSON_SUFFIXES, is_image_name, refusal_by_name
from cas_core.data.names import clean_name, heading_form, heading_named, name_form, usual_columns
from cas_core.data.parquet import open_parquet, plain_columns
from cas_core.errors import CasError

SEPARATORS = ",;\t|"
_HEAD = 50  # the header, or a list's first entry, lies within so many lines
_LONGEST_HEADER = 20_000  # characters, well below the limit of `csv` for one cell
_LONGEST_ENTRY = 2_000  # characters; `_ENTRY` backtracks on longer lines

# Our own CSV files put an apostrophe before a cell that would run as a formula.
_FORMULA_GUARD = re.compile(r"^'(?= *[-+=@\t])")
_NO_NUMBER = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}

_ENTRY = re.compile(
    rf"""["']?(?P<path>.+\.(?:{"|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)}))["']?"""
    r"""[\s,;|]+(?P<rest>[^/\\]*?[^/\\\s,;|])[\s,;|]*""",
    re.IGNORECASE,
)

# Says whether some cells are the header, given those of the next row.
HeaderTest = Callable[[list[str], list[str]], bool]


@dataclass(frozen=True, eq=False)
class Sheet:
    """The cells of a file. Without a header, its columns are called "1", "2" and so on."""

    file: Path
    cells: pd.DataFrame  # stripped text, by line number and heading
    problems: tuple[Problem, ...] = ()  # the rows that could not be cut into cells

    @property
    def header(self) -> list[str]:
        """Return the headings in order."""
        return list(self.cells.columns)

    def place(self, line: int) -> str:
        """Return the file's name and a row's number, for a message."""
        return _place(self.file, line)

    def require_whole(self) -> None:
        """Refuse the file if a row could not be cut into cells."""
        if self.problems:
            raise CasError(f"{self.problems[0].path}: {self.problems[0].reason}")


def read_columns(file: Path, *names: str) -> pd.DataFrame:
    """Return a table whose header holds `names`, as stripped text by line number.

    Those columns come first, spelled as asked; `path` and `class` also go by their usual other
    names. The rest keep their headings. Whatever cannot be read raises a `CasError`.
    """

    def headings(header: Sequence[str]) -> dict[str | None, str]:
        usual = usual_columns(file, header) if {"path", "class"} & set(names) else {}
        return {heading_named(header, name) or usual.get(name): name for name in names}

    def is_header(header: list[str], _: list[str]) -> bool:
        found = headings(header)
        if None in found:
            return False
        forms = [heading_form(heading) for heading in header]
        for heading, form in zip(header, forms, strict=True):
            if heading and (
                header.count(heading) > 1 or (heading in found and forms.count(form) > 1)
            ):
                raise CasError(f"{file.name} has two columns named {heading!r}. Rename one.")
        return True

    sheet = read_sheet(file, is_header)
    if not sheet:
        columns = "columns" if len(names) > 1 else "column"
        wanted = " and ".join(map(repr, names))
        raise CasError(f"{file.name} has no header with the {columns} {wanted}.")
    sheet.require_whole()
    cells = sheet.cells.rename(columns=headings(sheet.header))
    return cells[list(dict.fromkeys([*names, *cells.columns]))]


def numbers_in(cells: pd.DataFrame, file: str) -> pd.DataFrame:
    """Return the columns that hold numbers, with NaN where a cell is left open.

    Numbers may be written as 1,234.5 or as 1.234,5, and with a per cent sign. The whole table has
    one decimal mark: the one under which more cells are numbers.
    """
    with_point, with_comma = _as_numbers(cells, ".", ","), _as_numbers(cells, ",", ".")
    lead = with_comma.count().sum() - with_point.count().sum()
    numbers = (with_comma if lead > 0 else with_point).dropna(axis=1, how="all")
    for name, column in cells[numbers.columns].items():
        unread = numbers[name].isna() & ~column.str.casefold().isin(_NO_NUMBER)
        if unread.any():
            line = unread.idxmax()
            raise CasError(
                f"{file}, line {line}: {column[line]!r} under {name!r} is no number, or is "
                "written unlike the others."
            )
        commas = column.str.contains(",")
        if (
            not lead
            and commas.any()
            and not with_point[name].rank().equals(with_comma[name].rank())
        ):
            line = commas.idxmax()
            raise CasError(
                f"{file}, line {line}: the comma of {column[line]!r} under {name!r} may mark "
                "decimals or thousands. Save the numbers as in 1234.5."
            )
    return numbers


def _as_numbers(cells: pd.DataFrame, decimal: str, thousands: str) -> pd.DataFrame:
    columns = {}
    for name, column in cells.items():
        text = (
            column.str.normalize("NFKC").str.replace("−", "-").str.replace("[ '’]", "", regex=True)
        )
        is_grouped = text.str.fullmatch(
            rf"[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}%].*)?"
        )
        is_other = text.str.contains(thousands, regex=False) & ~is_grouped
        plain = text.str.replace(thousands, "").str.replace(decimal, ".").str.removesuffix("%")
        values = pd.to_numeric(plain.mask(is_other), errors="coerce").astype(float)
        columns[name] = values.mask(text.str.endswith("%"), values / 100).where(np.isfinite(values))
    return pd.DataFrame(columns, cells.index)


def read_lines(file: Path) -> list[str]:
    """Return the lines of a text file in UTF-8, in UTF-16 with its mark, or in Windows-1252."""
    from bs4 import UnicodeDammit  # most data sets have no text file to pay its import for

    try:
        if file.stat().st_size > MAX_TABLE_BYTES:
            raise CasError(f"{file} is too large: the limit is {MAX_TABLE_BYTES >> 20} MB.")
        content = file.read_bytes()
    except OSError as error:
        raise CasError(f"{file} cannot be read: {error.strerror}.") from error
    if not content:
        return []
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    return list(io.StringIO(text, newline=None))


def require_known_format(file: Path) -> None:
    """Refuse a spreadsheet, an archive or the like by its format's name."""
    if refusal := refusal_by_name(file.name):
        raise CasError(f"{file.name}: {refusal}")


def read_sheet(file: Path, *tests: HeaderTest, lines: list[str] | None = None) -> Sheet | None:
    """Return the table under the header that passes the earliest test, or None if none passes.

    `lines` are the file's, if the caller has read them already.
    """
    require_known_format(file)
    if file.suffix.lower() == ".parquet":
        sheet = parquet_sheet(file)
    elif file.suffix.lower() in JSON_SUFFIXES:
        sheet = _json_sheet(file, read_lines(file) if lines is None else lines)
    else:
        lines = read_lines(file) if lines is None else lines
        for test in tests:
            for start, separator, header, below in _first_rows(lines, SEPARATORS):
                if test(header, below):
                    return _separated_sheet(file, lines, start + 1, separator, header)
        return None
    first_row = [str(cell) for cell in sheet.cells.head(1).to_numpy().flat]
    return sheet if any(test(sheet.header, first_row) for test in tests) else None


def read_headless(file: Path, lines: list[str], test: HeaderTest, separators: str) -> Sheet | None:
    """Return the table that starts at the first row that passes the test, and has no header."""
    for start, separator, cells, below in _first_rows(lines, separators):
        if test(cells, below):
            return _separated_sheet(file, lines, start, separator, _numbered(len(cells)))
    return None


def parquet_sheet(file: Path) -> Sheet:
    """Return all columns of a parquet file but its images."""
    with open_parquet(file) as parquet:
        count = parquet.metadata.num_rows
        _require_few_rows(file, count)
        columns = {name: list(map(_text, cells)) for name, cells in plain_columns(parquet).items()}
    return Sheet(file, pd.DataFrame(columns, range(count), dtype=str))


def _first_rows(
    lines: list[str], separators: str
) -> Iterator[tuple[int, str, list[str], list[str]]]:
    """Yield the first lines' index, separator, cells and next row: the most cells first."""
    head = [(n, x) for n, x in enumerate(lines[: _HEAD + 1]) if x.strip(f' \n"{SEPARATORS}')]
    for (index, line), (_, below) in zip(head, [*head[1:], (0, "")], strict=False):
        for separator in sorted(separators, key=lambda each: -len(_cut(line, each))):
            yield index, separator, _cut(line, separator), _cut(below, separator)


def _cut(line: str, separator: str) -> list[str]:
    """Return the stripped cells of one line of CSV."""
    reader = csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
    return [_cell(written) for written in next(reader)]


def _cell(written: str) -> str:
    return (_FORMULA_GUARD.sub("", written) if written.startswith("'") else written).strip()


def _separated_sheet(
    file: Path, lines: list[str], start: int, separator: str, header: list[str]
) -> Sheet:
    """Return the rows from the line with the index `start`. A repeated header is no row."""
    _require_few_rows(file, len(lines) - lines.count("\n") - start)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    rows, problems, number = {}, [], start + 1
    repeated = None if header == _numbered(len(header)) else header
    try:
        for written in reader:
            cells = [_cell(cell) for cell in written]
            if any(cells[len(header) :]):
                reason = "The row has more cells than the header."
                problems.append(Problem(_place(file, number), reason))
            elif any(cells) and cells != repeated and not cells[0].startswith("```"):
                rows[number] = (cells + [""] * len(header))[: len(header)]
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise CasError(f"{_place(file, number)}: a quote is never closed.") from error
    return Sheet(file, _as_cells(rows, header), tuple(problems))


def _json_sheet(file: Path, lines: list[str]) -> Sheet:
    """Return the records of a file that has one on each line, or one array of them."""
    written = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    if next(iter(written.values()), "").lstrip().startswith("["):
        values = dict(enumerate(_parsed("".join(lines)) or (), 1))
        _require_few_rows(file, len(values))
    elif file.suffix.lower() == ".json" and not isinstance(_parsed("".join(lines[:1])), dict):
        values = {}  # one object over many lines
    else:
        _require_few_rows(file, len(written))
        values = {number: _parsed(line.rstrip().rstrip(",")) for number, line in written.items()}
    records = {number: value for number, value in values.items() if isinstance(value, dict)}
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = {n: [_text(record.get(key)) for key in keys] for n, record in records.items()}
    odd = [Problem(_place(file, n), "This is no JSON record.") for n in values if n not in records]
    return Sheet(file, _as_cells(rows, [key.strip() for key in keys]), tuple(odd))


def parse_json(file: Path, **options: Any) -> Any:
    """Return the value in a JSON file, or raise an error that says where it is broken."""
    try:
        return json.loads("".join(read_lines(file)), **options)
    except ValueError as error:
        raise CasError(f"{file.name} is not valid JSON: {error}.") from error
    except RecursionError as error:
        raise CasError(f"{file.name} is nested too deeply to be a table or a map.") from error


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _text(value: Any) -> str:
    """Return a value as a CSV file would hold it. Hugging Face writes an image as `{"path": …}`."""
    if isinstance(value, dict) and "path" in value:
        value = value["path"]
    return "" if value is None else str(value).strip()


def read_list(file: Path, lines: list[str]) -> Sheet | None:
    """Return the lines of `path label …`, if most lines are such. Paths may hold any separator."""
    entries: dict[int, re.Match[str]] = {}
    odd, written, title = [], 0, ""
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line.strip(",;") or line.startswith("# "):
            continue
        written += 1
        match = _ENTRY.fullmatch(line) if len(line) <= _LONGEST_ENTRY else None
        if match:
            entries[number] = match
        elif entries or is_image_name(line):
            odd.append(number)
        else:
            title = line
        if written == _HEAD + 1:
            if not entries:
                return None
            _require_few_rows(file, len(lines) - lines.count("\n") - (written - len(entries)))
    if 2 * len(entries) <= written:
        return None
    _require_few_rows(file, len(entries))
    cells = _cut_rests({entry["rest"]: entry["path"] for entry in entries.values()})
    rows = {number: [entry["path"], *cells[entry["rest"]]] for number, entry in entries.items()}
    width = statistics.mode(len(row) for row in rows.values())
    odd += [number for number, row in rows.items() if len(row) != width]
    rows = {number: row for number, row in rows.items() if len(row) == width}
    header = title.split() if width > 2 and len(title.split()) == width else _numbered(width)
    reason = "The line is not an image's path and a label."
    problems = tuple(Problem(_place(file, number), reason) for number in sorted(odd))
    return Sheet(file, _as_cells(rows, header), problems)


def _cut_rests(rests: dict[str, str]) -> dict[str, list[str]]:
    """Return the cells of each way that a list's lines end. `rests` gives a path for each."""
    cells = {rest: re.split(r"\s*[\t,;|]\s*", rest) for rest in rests}
    if 2 * sum(len(each) > 1 for each in cells.values()) <= len(cells):
        for way in (str.split, _before_last_number, _after_first_number):
            words = {rest: way(rest) for rest in rests}
            if _are_columns(words, rests):
                cells = words
                break
    return {rest: [cell.strip("\"'") for cell in each] for rest, each in cells.items()}


def _before_last_number(rest: str) -> list[str]:
    words = rest.rsplit(maxsplit=1)
    return words if _is_whole_number(words[-1]) else [rest]


def _after_first_number(rest: str) -> list[str]:
    words = rest.split(maxsplit=1)
    return words if _is_whole_number(words[0]) else [rest]


def _are_columns(words: dict[str, list[str]], paths: dict[str, str]) -> bool:
    """Return whether spaces part columns, as in `3 0` or `dog clinic`, but not in `alarm clock`.

    They do not if a folder is named by the whole, or a quote spans them. They do if the words vary
    apart from each other, or are numbers.
    """
    width = max(map(len, words.values()))
    rows = [each for each in words.values() if len(each) == width]
    if width < 2 or len(rows) < 0.9 * len(words):
        return False
    for rest, path in paths.items():
        if name_form(rest) in map(name_form, re.split(r"[/\\]", path)):
            return False
    if any(cell.count('"') == 1 for row in rows for cell in row):
        return False
    columns = [set(column) for column in zip(*rows, strict=True)]
    numeric = [all(map(_is_whole_number, column)) for column in columns]
    vary_apart = len(rows) > max(map(len, columns))
    return vary_apart or all(numeric) or (numeric[-1] and len(columns[-1]) == 1)


def _is_whole_number(word: str) -> bool:
    return clean_name(word).removeprefix("-").isdecimal()


def _as_cells(rows: Mapping[int, Sequence[str]], header: Sequence[str]) -> pd.DataFrame:
    """Return rows as a table. A column whose heading is empty or taken is called by its number."""
    names = [
        heading if heading and heading not in header[:n] else f"column {n + 1}"
        for n, heading in enumerate(header)
    ]
    cells = pd.DataFrame(list(rows.values()), list(rows), names, dtype=str)
    width = len(header)
    while width and not header[width - 1] and (cells[names[width - 1]] == "").all():
        width -= 1  # a separator at the end of each row
    return cells[names[:width]]


def _numbered(width: int) -> list[str]:
    return [str(number) for number in range(1, width + 1)]


def _require_few_rows(file: Path, count: int) -> None:
    if count > MAX_IMAGES:
        raise CasError(f"{file} holds too many rows: the limit is {MAX_IMAGES:,}.")


def _place(file: Path, line: int) -> str:
    kind = "row" if file.suffix.lower() in (".parquet", ".json") else "line"
    return f"{file.name}, {kind} {line}"
