"""One list or manifest: a sheet, the roles of its columns, and the rows that these give."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from cas_core.data.catalog import Problem
from cas_core.data.layouts import roles
from cas_core.data.layouts.columns import (
    SPLIT_FLAGS,
    clean_name,
    find_columns,
    form_of,
    is_set_aside,
    named,
    split_named,
)
from cas_core.data.layouts.listing import LISTING_COLUMNS, some
from cas_core.data.layouts.publishers import publishers_columns
from cas_core.data.layouts.text import list_lines, read_lines
from cas_core.data.sheets import JSON_SUFFIXES, Sheet, as_cells, read_sheet
from cas_core.errors import CasError
from cas_core.spec.dataset import NO_COLUMN
from cas_core.spec.names import normalise

TEXT_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".parquet")
_LIST_OF_LABELS = re.compile(r"\[(.*)\]")
_SEVERAL = "\0"  # in place of the class of a row that has several

Kind = Literal["lists", "manifest", "parquet"]


class Reading(NamedTuple):
    rows: pd.DataFrame  # `LISTING_COLUMNS` by line, empty where the table does not say
    unread: pd.DataFrame  # the same lines of the other columns
    faults: dict[int, str]  # why each other line is left out
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Table:
    sheet: Sheet
    kind: Kind
    typed: Mapping[str, str]  # from `--column`

    @property
    def file(self) -> Path:
        return self.sheet.file

    @cached_property
    def columns(self) -> dict[str, str]:
        """Each role's heading, with the class's even where it is only `assumed`."""
        return self._certain | ({"class": self._sole} if self._sole else {})

    @property
    def labelled(self) -> bool:
        return "class" in self.columns or not self._one_hot.columns.empty

    @property
    def assumed(self) -> bool:
        """Whether the class's column is taken for want of a better, and so needs confirming."""
        others = roles.unread(self.sheet, self.columns).columns
        is_plain_list = self.kind == "lists" and others.empty
        return bool(self._sole) and not is_plain_list and "domain" not in self.columns

    @property
    def is_plain(self) -> bool:
        """Whether it is beyond doubt a table of labelled images, wherever those may lie."""
        usual = find_columns(self.file, self.sheet.header)
        return self.kind == "lists" or {"path", "class"} <= usual.keys()

    def declines(self, role: str) -> bool:
        """Whether the user said that no column gives it."""
        return role in self.typed and role not in self.columns

    @cached_property
    def paths(self) -> pd.Series:
        cells, heading = self.sheet.cells, self.columns.get("path")
        if heading is None:
            raise roles.question(
                self.file.name, "path", list(roles.unread(self.sheet, self.columns))
            )
        if heading in cells:
            return cells[heading]
        paths = pd.Series("", cells.index, dtype=str)
        parts = roles.FIELD.split(heading)
        for text, field, width in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            column = named(self.sheet.header, field)
            values = cells[column] if column else pd.Series(range(len(cells)), cells.index)
            paths = paths + text + values.astype(str).map(clean_name).str.zfill(int(width or 0))
        return paths + parts[-1]

    @cached_property
    def reading(self) -> Reading:
        cells, columns, hot = self.sheet.cells, self.columns, self._one_hot
        for heading in set(columns.values()) & set(cells):
            for line in cells.index[cells[heading].str.contains("\n", regex=False)]:
                cause = "a quote is never closed, or a cell holds a line break"
                raise CasError(f"{self.sheet.place(line)}: {cause}.")
        rows = pd.DataFrame("", cells.index, LISTING_COLUMNS, dtype=str).assign(path=self.paths)
        for role, column in (("domain", "domain"), ("class", "label"), ("split", "split")):
            if role in columns:
                rows[column] = cells[columns[role]].map(clean_name).astype(str)
        rows["label"] = rows["label"].map(
            {cell: _one_label(cell) for cell in rows["label"].unique()}
        )
        if not hot.columns.empty:
            marked = hot.sum(axis=1)
            names = hot.idxmax(axis=1).map(clean_name)
            # Roboflow gives the images that nobody labelled a column of their own.
            names = names.mask((marked == 0) | names.map(is_set_aside), "")
            rows["label"] = names.mask(marked > 1, _SEVERAL)
        faulty = {
            "The row has no path.": rows["path"] == "",
            "The row has no domain.": (rows["domain"] == "") & ("domain" in columns),
            "The row has no class.": (rows["label"] == "") & self.labelled,
            "The row has several classes, and an image may have one.": rows["label"] == _SEVERAL,
            "The publisher puts it in no split.": rows["split"].map(is_set_aside).astype(bool),
        }
        faults = {
            line: why for why, found in reversed(faulty.items()) for line in rows.index[found]
        }
        rows = rows.drop(list(faults))
        rows["split"], notes = self._splits(rows["split"])
        unread = roles.unread(self.sheet, columns).drop(index=list(faults), columns=hot.columns)
        return Reading(rows, unread, dict(sorted(faults.items())), notes)

    def columns_in_words(self) -> str:
        """What was read from which column, unless the headings say it."""
        told = [f"the {r} from {h!r}" for r, h in self.columns.items() if form_of(h) != r]
        if not self._one_hot.columns.empty:
            told.append(f"the class from the marks under {some(self._one_hot.columns)}")
        is_plain_list = self.kind == "lists" and len(self.sheet.header) == 2
        return f" It takes {', '.join(told)}." if told and not is_plain_list else ""

    @cached_property
    def _certain(self) -> dict[str, str]:
        return roles.resolve(self.sheet, self.typed)

    @cached_property
    def _one_hot(self) -> pd.DataFrame:
        is_open = not {"class"} & {*self._certain, *self.typed} and self.kind != "lists"
        cells = roles.unread(self.sheet, self._certain)
        return roles.one_hot(cells if is_open else cells.iloc[:, :0])

    @cached_property
    def _sole(self) -> str | None:
        """A list's label follows its path. In a manifest, one column alone may be left for it."""
        if "class" in {*self._certain, *self.typed} or not self._one_hot.columns.empty:
            return None
        cells = roles.unread(self.sheet, self._certain)
        left = list(cells)[:1] if self.kind == "lists" else roles.grouping(cells)
        return left[0] if len(left) == 1 and not roles.sounds_like_a_domain(left[0]) else None

    def _splits(self, words: pd.Series) -> tuple[pd.Series, list[str]]:
        heading = self.columns.get("split", "")
        splits = {word: split_named(word) for word in words.unique()}
        if flag := SPLIT_FLAGS.get(form_of(heading)):
            meaning = {"1": flag[0], "true": flag[0], "0": flag[1], "false": flag[1], "": ""}
            splits = {word: meaning.get(word.lower()) for word in splits}
        ignore = f"--column split={NO_COLUMN}"
        for line in words.index[words.map(splits).isna()]:
            raise CasError(
                f"{self.sheet.place(line)}: the split {words[line]!r} is not train, val or test, "
                f"nor their numbers 0, 1 or 2. Mend it, or leave the column unread with {ignore}."
            )
        if flag or not any(word.isdecimal() for word in splits):
            return words.map(splits), []
        if "2" not in splits and (words == "1").sum() > (words == "0").sum():
            raise CasError(
                f"{self.file.name}: most rows have the split 1, so it may stand for train rather "
                f"than val. Write the splits as words, or leave the column unread with {ignore}."
            )
        return words.map(splits), ["The splits 0, 1 and 2 were read as train, val and test."]


def read_table(file: Path, typed: Mapping[str, str]) -> Table | None:
    """The manifest or list in a file, if it may be either."""
    wanted = [n for n in typed.values() if not (n.isdecimal() or normalise(n) == NO_COLUMN)]
    fields = [field for name in wanted for field, _ in roles.FIELD.findall(name) or [(name, "")]]

    def is_typed(header: list[str], _: list[str]) -> bool:
        found = (named(header, field) or field == roles.ROW_NUMBER for field in fields)
        return len(header) > 1 and bool(fields) and all(found)

    def is_mistyped(header: list[str], below: list[str]) -> bool:
        return 1 < len(header) == len(below) and any(named(header, field) for field in fields)

    def is_usual(header: list[str], _: list[str]) -> bool:
        usual = find_columns(file, header)
        return {"path", "class"} <= (usual | publishers_columns(file, header, usual)).keys()

    def is_plausible(header: list[str], below: list[str]) -> bool:
        filled = sum(map(bool, header))
        if filled < 2 or len(below) != len(header) or any(map(roles.names_an_image, header)):
            return False
        is_named = find_columns(file, header) or roles.names_an_id(header)
        # Two words above a list of two columns may be a title, and change nothing.
        has_images = any(map(roles.names_an_image, below))
        return bool(is_named) or (has_images and (filled > 2 or not is_text))

    is_text = file.suffix.lower() not in (*JSON_SUFFIXES, ".parquet")
    lines = read_lines(file) if is_text else None
    if sheet := read_sheet(file, is_typed, is_usual, is_plausible, is_mistyped, lines=lines):
        return Table(sheet, "manifest", typed)
    if not (lines and (found := list_lines(file, lines))):
        return None
    width = len(next(iter(found.rows.values())))
    cells = as_cells(found.rows, found.header or [str(n) for n in range(1, width + 1)])
    return Table(Sheet(file, cells, tuple(found.problems)), "lists", {"path": "1", **typed})


def problems_of(table: Table) -> list[Problem]:
    faults = table.reading.faults.items()
    return [*table.sheet.problems, *(Problem(table.sheet.place(n), why) for n, why in faults)]


def _one_label(cell: str) -> str:
    """A label may be written as a list of one."""
    if not (match := _LIST_OF_LABELS.fullmatch(cell)):
        return cell
    return _SEVERAL if "," in match[1] else clean_name(match[1].strip(" \"'"))
