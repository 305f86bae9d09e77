"""One list, manifest or parquet file: its cells, the roles of its columns, and the rows they give.

A *list* has a path and a label on each line, and no header. A *manifest* is any other table that
names image files. A *parquet* table has its images inside.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from cas_core.data.catalog import LISTING_COLUMNS, Problem
from cas_core.data.columns import (
    FIELD,
    ROW_NUMBER,
    categorical,
    known_columns,
    names_an_id,
    names_an_image,
    one_hot,
    question,
    resolve,
    sounds_like_a_domain,
    sounds_like_a_group,
    unread_cells,
)
from cas_core.data.formats import JSON_SUFFIXES
from cas_core.data.names import (
    SPLIT_FLAGS,
    clean_name,
    heading_form,
    heading_named,
    is_set_aside,
    is_untagged,
    some,
    split_named,
    usual_columns,
)
from cas_core.data.parquet import image_column, row_path
from cas_core.data.sheets import (
    SEPARATORS,
    Sheet,
    parquet_sheet,
    read_headless,
    read_lines,
    read_list,
    read_sheet,
)
from cas_core.errors import CasError
from cas_core.settings.measurements import NO_COLUMN
from cas_core.settings.names import normalise

SEVERAL_CLASSES = "It has several classes, and an image may have one."
# A list of labels, bare or as the one value of an object: ['ant'] or {"choices": ["ant", "bee"]}.
_LIST_OF_LABELS = re.compile(r"(?:\{[^:]*:\s*)?\[(.*)\]\s*\}?")
_SEVERAL = "\0"  # in place of the class of a row that has several


class TableRows(NamedTuple):
    """What a table says, by line number."""

    rows: pd.DataFrame  # `LISTING_COLUMNS`, empty where the table does not say
    unread: pd.DataFrame  # the same lines of the columns without a role
    faults: dict[int, str]  # why each other line is left out
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Table:
    """A sheet that describes images, with the columns that the user named."""

    sheet: Sheet
    kind: Literal["lists", "manifest", "parquet"]  # as `--layout` calls it
    typed: Mapping[str, str]  # from `--column`

    @property
    def file(self) -> Path:
        """Return the table's file."""
        return self.sheet.file

    @cached_property
    def columns(self) -> dict[str, str]:
        """Return each role's heading, with the class's even where it is only `assumed`."""
        return self._certain | ({"class": self._left_for_class} if self._left_for_class else {})

    @property
    def labelled(self) -> bool:
        """Return whether the table gives classes."""
        return "class" in self.columns or not self._one_hot.columns.empty

    @property
    def assumed(self) -> bool:
        """Return whether the class's column is taken for want of a better, and needs confirming."""
        is_plain_list = (
            self.kind == "lists" and unread_cells(self.sheet, self.columns).columns.empty
        )
        return bool(self._left_for_class) and not is_plain_list and "domain" not in self.columns

    @property
    def is_plain(self) -> bool:
        """Return whether it is beyond doubt a table of labelled images, wherever those may lie."""
        usual = usual_columns(self.file, self.sheet.header)
        return self.kind == "lists" or {"path", "class"} <= usual.keys()

    def declines(self, role: str) -> bool:
        """Return whether the user said that no column gives this role."""
        return role in self.typed and role not in self.columns

    @cached_property
    def paths(self) -> pd.Series:
        """Return each row's path as it is written, or as `--column path=` builds it."""
        cells, heading = self.sheet.cells, self.columns.get("path")
        if heading is None:
            raise question(self.file.name, "path", list(unread_cells(self.sheet, self.columns)))
        if heading in cells:
            return cells[heading]
        paths = pd.Series("", cells.index, dtype=str)
        parts = FIELD.split(heading)
        for text, field, width in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            column = heading_named(self.sheet.header, field)
            values = cells[column] if column else pd.Series(range(len(cells)), cells.index)
            paths = paths + text + values.astype(str).map(clean_name).str.zfill(int(width or 0))
        return paths + parts[-1]

    @cached_property
    def content(self) -> TableRows:
        """Return the rows that can be used, and why the others cannot."""
        cells, columns = self.sheet.cells, self.columns
        for heading in set(columns.values()) & set(cells):
            is_broken = cells[heading].str.contains("\n", regex=False)
            if is_broken.any():
                cause = "a quote is never closed, or a cell holds a line break"
                raise CasError(f"{self.sheet.place(is_broken.idxmax())}: {cause}.")
        rows = pd.DataFrame("", cells.index, LISTING_COLUMNS, dtype=str)
        rows = rows.assign(path=self.paths, label=self._labels())
        for role in columns.keys() & {"domain", "split", "group"}:
            rows[role] = cells[columns[role]].map(clean_name).astype(str)
        faulty = {
            "The row has no path.": rows["path"] == "",
            "The row has no domain.": (rows["domain"] == "") & ("domain" in columns),
            "The row has no class.": (rows["label"] == "") & self.labelled,
            SEVERAL_CLASSES: rows["label"] == _SEVERAL,
            "The publisher puts it in no split.": rows["split"].map(is_set_aside).astype(bool),
        }
        faults: dict[int, str] = {}
        for reason, has_fault in faulty.items():
            for line in rows.index[has_fault]:
                faults.setdefault(line, reason)
        rows = rows.drop(list(faults))
        rows["split"], notes = self._splits(rows["split"])
        unread = (
            unread_cells(self.sheet, columns).loc[rows.index].drop(columns=self._one_hot.columns)
        )
        return TableRows(rows, unread, dict(sorted(faults.items())), notes)

    @property
    def problems(self) -> list[Problem]:
        """Return the rows that are left out, each by its line."""
        faults = [Problem(self.sheet.place(n), why) for n, why in self.content.faults.items()]
        return [*self.sheet.problems, *faults]

    def columns_in_words(self) -> str:
        """Return a sentence on what was read from which column, unless the headings say it."""
        told = [
            f"the {role} from {heading!r}"
            for role, heading in self.columns.items()
            if heading_form(heading) != role
        ]
        if not self._one_hot.columns.empty:
            told.append(f"the class from the marks under {some(self._one_hot.columns)}")
        is_plain_list = self.kind == "lists" and len(self.sheet.header) == 2
        return f"It takes {', '.join(told)}." if told and not is_plain_list else ""

    @cached_property
    def _certain(self) -> dict[str, str]:
        return resolve(self.sheet, self.typed)

    @property
    def _is_class_open(self) -> bool:
        return "class" not in self._certain and "class" not in self.typed

    @cached_property
    def _one_hot(self) -> pd.DataFrame:
        if self._is_class_open and self.kind != "lists":
            return one_hot(unread_cells(self.sheet, self._certain))
        return pd.DataFrame(index=self.sheet.cells.index)

    @cached_property
    def _left_for_class(self) -> str | None:
        """Return the column after a list's path, or the only one that could be a manifest's."""
        if not self._is_class_open or not self._one_hot.columns.empty:
            return None
        cells = unread_cells(self.sheet, self._certain)
        left = list(cells)[:1] if self.kind == "lists" else categorical(cells)
        left = [heading for heading in left if not sounds_like_a_group(heading)]
        return left[0] if len(left) == 1 and not sounds_like_a_domain(left[0]) else None

    def _labels(self) -> pd.Series:
        """Return each row's class, which is empty if it has none and `_SEVERAL` if it has more."""
        cells, hot = self.sheet.cells, self._one_hot
        if "class" in self.columns:
            written = cells[self.columns["class"]]
            labels = written.map({cell: _one_label(cell) for cell in written.unique()}).astype(str)
            is_nested = written.str.match(r"\[\s*\{") | labels.str.match(r"\{.*:")
            if is_nested.any():
                raise CasError(
                    f"{self.sheet.place(is_nested.idxmax())}: the class is nested JSON, which is "
                    "not read. Export the labels as CSV, with the columns path and class."
                )
            return labels
        if hot.columns.empty:
            return pd.Series("", cells.index, dtype=str)
        marks, names = hot.sum(axis=1), hot.idxmax(axis=1).map(clean_name)
        return names.mask((marks == 0) | names.map(is_untagged), "").mask(marks > 1, _SEVERAL)

    def _splits(self, words: pd.Series) -> tuple[pd.Series, list[str]]:
        """Return the split that each word stands for, and any note on how they were read."""
        flag = SPLIT_FLAGS.get(heading_form(self.columns.get("split", "")))
        if flag:
            yes, no = flag
            meaning = {"1": yes, "true": yes, "0": no, "false": no, "": ""}
            splits = words.str.lower().map(meaning)
        else:
            splits = words.map({word: split_named(word) for word in words.unique()})
        way_out = f"leave the column unread with --column split={NO_COLUMN}"
        if splits.isna().any():
            line = splits.isna().idxmax()
            raise CasError(
                f"{self.sheet.place(line)}: the split {words[line]!r} is not train, val or test, "
                f"nor their numbers 0, 1 or 2. Mend it, or {way_out}."
            )
        counts = words.value_counts()
        if flag or not any(word.isdecimal() for word in counts.index):
            return splits, []
        if "2" not in counts and counts.get("1", 0) > counts.get("0", 0):
            raise CasError(
                f"{self.file.name}: most rows have the split 1, so it may stand for train rather "
                f"than val. Write the splits as words, or {way_out}."
            )
        return splits, ["The splits 0, 1 and 2 were read as train, val and test."]


def _one_label(cell: str) -> str:
    name = clean_name(cell)
    match = _LIST_OF_LABELS.fullmatch(name)
    if not match:
        return name
    # NumPy prints a list without commas.
    is_several = "," in match[1] or re.search(r"""["']\s+["']|^[\d\s]*\d\s+\d[\d\s]*$""", match[1])
    return _SEVERAL if is_several else clean_name(match[1].strip(" \"'"))


def read_table(file: Path, typed: Mapping[str, str]) -> Table | None:
    """Return the manifest or list in a file, or None if it is neither."""
    names = [name for name in typed.values() if not name.isdecimal()]
    names = [name for name in names if normalise(name) != NO_COLUMN]
    fields = [field for name in names for field, _ in FIELD.findall(name) or [(name, "")]]
    is_text = file.suffix.lower() not in (*JSON_SUFFIXES, ".parquet")

    def is_typed(header: list[str], _: list[str]) -> bool:
        found = (heading_named(header, field) or field == ROW_NUMBER for field in fields)
        return len(header) > 1 and bool(fields) and all(found)

    def is_usual(header: list[str], _: list[str]) -> bool:
        return {"path", "class"} <= known_columns(file, header).keys()

    def is_plausible(header: list[str], below: list[str]) -> bool:
        filled = sum(map(bool, header))
        if filled < 2 or len(below) != len(header) or any(map(names_an_image, header)):
            return False
        if usual_columns(file, header) or names_an_id(header):
            return True
        # Two words above a list of two columns may be a title, and change nothing.
        return any(map(names_an_image, below)) and (filled > 2 or not is_text)

    def is_mistyped(header: list[str], below: list[str]) -> bool:
        is_near = any(heading_named(header, field) for field in fields)
        return is_near and 1 < len(header) == len(below)

    def has_path_later(cells: list[str], _: list[str]) -> bool:
        return any(map(names_an_image, cells[1:])) and not names_an_image(cells[0])

    def has_numbered_path(cells: list[str], below: list[str]) -> bool:
        return typed.get("path", "").isdecimal() and len(cells) == len(below) > 1

    lines = read_lines(file) if is_text else None
    sheet = read_sheet(file, is_typed, is_usual, is_plausible, is_mistyped, lines=lines)
    if sheet:
        return Table(sheet, "manifest", typed)
    if not lines:
        return None
    # A space may be part of a path, so it parts the cells before one only if the user says so.
    path_is_first = typed.get("path", "1") == "1"
    separators = SEPARATORS if path_is_first else f"{SEPARATORS} "
    sheet = read_headless(file, lines, has_path_later, separators)
    if sheet and _mostly_names_images(sheet):
        return Table(sheet, "manifest", typed)
    if sheet := read_list(file, lines):
        return Table(sheet, "lists", {"path": "1", **typed})
    sheet = read_headless(file, lines, has_numbered_path, f"{SEPARATORS} ")
    return Table(sheet, "manifest", typed) if sheet else None


def _mostly_names_images(sheet: Sheet) -> bool:
    later = sheet.cells.iloc[:100, 1:]
    return bool(later.map(names_an_image).any(axis=1).mean() > 0.5)


def parquet_table(root: Path, file: Path, typed: Mapping[str, str]) -> Table:
    """Return the table of a parquet file with images inside. Its paths start from `root`."""
    image_column(file)  # or the error that names the columns
    cells = parquet_sheet(file).cells
    cells = cells.drop(columns=usual_columns(file, list(cells)).get("path", []))
    path = file.relative_to(root).as_posix()
    cells[ROW_NUMBER] = pd.Series([row_path(path, row) for row in cells.index], dtype=str)
    return Table(Sheet(file, cells), "parquet", {**typed, "path": ROW_NUMBER})
