"""One list or manifest: a sheet, the roles of its columns, and the rows that these give.

Split lists and manifests: tables that name image files.

What a table leaves unsaid comes from its paths and its own name: the domain, the split, and the
names of numbered classes. Where the table itself speaks against that, the user is asked.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from cas_core.data import columns as roles
from cas_core.data.catalog import Problem
from cas_core.data.columns import (
    FIELD,
    ROW_NUMBER,
    could_be_domains,
    follows,
    grouping,
    names_an_id,
    names_an_image,
    one_hot,
    publishers_columns,
    question,
    resolve,
    sounds_like_a_domain,
    unread,
)
from cas_core.data.files import LISTING_COLUMNS, Listing, locate, name_form, shared, some
from cas_core.data.finder import Finder, Words
from cas_core.data.folders import domain_named_after, find_places, places_by_pattern, usual_depth
from cas_core.data.names import (
    SPLIT_FLAGS,
    clean_name,
    find_columns,
    form_of,
    is_set_aside,
    name_and_split,
    named,
    split_named,
)
from cas_core.data.sheets import JSON_SUFFIXES, Sheet, as_cells, list_lines, read_lines, read_sheet
from cas_core.errors import CasError
from cas_core.settings.measurements import NO_COLUMN, DataOptions
from cas_core.settings.names import normalise

TEXT_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_LIST_OF_LABELS = re.compile(r"\[(.*)\]")
_SEVERAL = "\0"  # in place of the class of a row that has several

Kind = Literal["lists", "manifest", "parquet"]


_AGREEMENT = 0.8  # the share of labels that must match their folder, for folders to name classes
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".parquet")


class TableRows(NamedTuple):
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
        others = unread(self.sheet, self.columns).columns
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
            raise question(self.file.name, "path", list(unread(self.sheet, self.columns)))
        if heading in cells:
            return cells[heading]
        paths = pd.Series("", cells.index, dtype=str)
        parts = FIELD.split(heading)
        for text, field, width in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            column = named(self.sheet.header, field)
            values = cells[column] if column else pd.Series(range(len(cells)), cells.index)
            paths = paths + text + values.astype(str).map(clean_name).str.zfill(int(width or 0))
        return paths + parts[-1]

    @cached_property
    def reading(self) -> TableRows:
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
        return TableRows(rows, unread, dict(sorted(faults.items())), notes)

    def columns_in_words(self) -> str:
        """What was read from which column, unless the headings say it."""
        told = [f"the {r} from {h!r}" for r, h in self.columns.items() if form_of(h) != r]
        if not self._one_hot.columns.empty:
            told.append(f"the class from the marks under {some(self._one_hot.columns)}")
        is_plain_list = self.kind == "lists" and len(self.sheet.header) == 2
        return f" It takes {', '.join(told)}." if told and not is_plain_list else ""

    @cached_property
    def _certain(self) -> dict[str, str]:
        return resolve(self.sheet, self.typed)

    @cached_property
    def _one_hot(self) -> pd.DataFrame:
        is_open = not {"class"} & {*self._certain, *self.typed} and self.kind != "lists"
        cells = unread(self.sheet, self._certain)
        return one_hot(cells if is_open else cells.iloc[:, :0])

    @cached_property
    def _sole(self) -> str | None:
        """A list's label follows its path. In a manifest, one column alone may be left for it."""
        if "class" in {*self._certain, *self.typed} or not self._one_hot.columns.empty:
            return None
        cells = unread(self.sheet, self._certain)
        left = list(cells)[:1] if self.kind == "lists" else grouping(cells)
        return left[0] if len(left) == 1 and not sounds_like_a_domain(left[0]) else None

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
    fields = [field for name in wanted for field, _ in FIELD.findall(name) or [(name, "")]]

    def is_typed(header: list[str], _: list[str]) -> bool:
        found = (named(header, field) or field == ROW_NUMBER for field in fields)
        return len(header) > 1 and bool(fields) and all(found)

    def is_mistyped(header: list[str], below: list[str]) -> bool:
        return 1 < len(header) == len(below) and any(named(header, field) for field in fields)

    def is_usual(header: list[str], _: list[str]) -> bool:
        usual = find_columns(file, header)
        return {"path", "class"} <= (usual | publishers_columns(file, header, usual)).keys()

    def is_plausible(header: list[str], below: list[str]) -> bool:
        filled = sum(map(bool, header))
        if filled < 2 or len(below) != len(header) or any(map(names_an_image, header)):
            return False
        is_named = find_columns(file, header) or names_an_id(header)
        # Two words above a list of two columns may be a title, and change nothing.
        has_images = any(map(names_an_image, below))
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


class Levels(NamedTuple):
    """The folders that tell each row's image from the others."""

    outer: pd.Series
    inner: pd.Series
    depth: int


def read_tables(tables: Sequence[Table], options: DataOptions, domain: str = "") -> Listing:
    """With `domain`, that is the domain of every row that names none."""
    rows, unread, problems, notes = _found_rows(tables, options.images)
    folders = rows["path"].str.replace(r"[^/\\]*$", "", regex=True)
    root = Path(os.path.commonpath(list(folders.unique())))
    rows["path"] = rows["path"].str.slice(len(str(root / "_")) - 1).str.replace(os.sep, "/")
    _refuse_rivals(rows)

    levels, first = _levels(folders, root, options.pattern), tables[0]
    if not first.labelled:
        rows["label"] = _folder_classes(first, unread, levels)
    elif first.assumed:
        _confirm_class(first, rows["label"], unread, levels)
    if (unsaid := rows["domain"] == "").any():
        guess = domain or _folder_domains(first, rows[unsaid], unread[unsaid], levels, options)
        rows["domain"] = rows["domain"].mask(unsaid, guess)
        if not domain and unsaid.all() and rows["domain"].nunique() == 1:
            home = Path(os.path.commonpath([table.file.parent for table in tables]))
            rows["domain"] = domain_named_after(home, root)
    elif first.kind == "lists":
        rows["domain"] = _named_by_folders(rows["domain"], rows["label"], levels[:2])[0]
    # Only a list with a column of domains shows that its classes are the outer folders.
    places = levels[1::-1] if first.kind == "lists" and not unsaid.any() else [levels.inner]
    rows["label"], odd = _named_by_folders(rows["label"], rows["domain"], places)
    if odd.any():
        paths = some(rows.loc[odd, "path"].unique())
        notes.append(f"Label and folder disagree, and the label was taken, for {paths}.")

    example = rows.iloc[0]
    layout = (
        f"{'Split lists' if first.kind == 'lists' else 'A manifest'} "
        f"({some(dict.fromkeys(table.file.name for table in tables))}): {example['path']} is class "
        f"{example['label']!r} in domain {example['domain']!r}.{first.columns_in_words()}"
    )
    typed = first.kind == "manifest"
    return Listing(root, rows[LISTING_COLUMNS], layout, problems, (*dict.fromkeys(notes),), typed)


def ask_for_domain(table: Table, unread: pd.DataFrame, labels: pd.Series, guess: pd.Series) -> None:
    """Refuse to take the domain from folders or file names while a column could give it."""
    if not table.declines("domain") and (found := could_be_domains(unread, labels, guess)):
        names = sorted(guess.unique())
        otherwise = f"say --column domain={NO_COLUMN} if the domains are {some(names)}"
        raise question(table.file.name, "domain", found, otherwise * (len(names) > 1))


def _found_rows(
    tables: Sequence[Table], images: str | None
) -> tuple[pd.DataFrame, pd.DataFrame, tuple[Problem, ...], list[str]]:
    """The rows whose files exist, with absolute paths and their table's name; their other cells."""
    paths = [[path.replace("\\", "/") for path in table.reading.rows["path"]] for table in tables]
    if not any(paths):
        cause = "".join(f" {first.path}: {first.reason}" for first in problems_of(tables[0])[:1])
        raise CasError(f"{tables[0].file} lists no images.{cause}")
    heads = {path.rpartition("/")[0] for written in paths for path in written}
    home = locate(images) if images else None
    finder = Finder(home, spare=len(shared(tuple(head.split("/")) for head in heads)))
    frames, others, problems, notes = [], [], [], []
    for table, written in zip(tables, paths, strict=True):
        name, split = name_and_split(table.file)
        given = table.reading.rows
        given = given.assign(split=given["split"].mask(given["split"] == "", split))
        files = finder.find_all(table.file, written, _words(table, given, name))
        found = pd.Series(files, given.index, dtype=object).notna()
        frames.append(given.assign(path=files, name=name, table=str(table.file))[found])
        others.append(table.reading.unread[found])
        problems += problems_of(table)
        problems += [Problem(path, "The file is missing.") for path in given["path"][~found]]
        notes += table.reading.notes
        if not found.any():
            notes.append(f"None of the images in {table.file.name} was found.")
    rows = pd.concat(frames, ignore_index=True).astype(str)
    if rows.empty:
        example = next(path for written in paths for path in written)
        raise CasError(
            f"The images of {tables[0].file.name}, such as {example!r}, are not in or near "
            f"{home or tables[0].file.parent}. Name their folder with --images, or their column "
            "with --column path=NAME."
        )
    return rows, pd.concat(others, ignore_index=True), tuple(dict.fromkeys(problems)), notes


def _words(table: Table, rows: pd.DataFrame, name: str) -> Iterator[Words]:
    """What each row says that its image's folders may say too."""
    unread = table.reading.unread
    cells = pd.concat([rows.drop(columns="path"), unread[grouping(unread)]], axis=1)
    words = cache(lambda row: frozenset(map(normalise, (*row, name))))
    yield from map(words, cells.itertuples(index=False, name=None))


def _refuse_rivals(rows: pd.DataFrame) -> None:
    """Tables that give the same images the same split are versions of one another."""
    claims = rows.drop_duplicates(["table", "path", "split"])
    repeated = claims[claims.duplicated(["path", "split"], keep=False)]
    if len(repeated) > len(claims) / 10:
        rivals = repeated.loc[repeated["path"] == repeated["path"].iloc[0], "table"]
        raise CasError(
            f"{some(rivals)} list the same images. Name the one file or folder that you mean, "
            "or say --layout folders."
        )


def _levels(folders: pd.Series, root: Path, pattern: str | None) -> Levels:
    parts = {folder: Path(folder).relative_to(root).parts for folder in folders.unique()}
    sizes = {parts[folder]: size for folder, size in folders.value_counts().items()}
    places = places_by_pattern(sizes, pattern) if pattern else find_places(sizes)
    names = {folder: place.names for folder, place in places.items()}
    return Levels(
        folders.map({folder: "".join(names[key][:1]) for folder, key in parts.items()}),
        folders.map({folder: "".join(names[key][-1:]) for folder, key in parts.items()}),
        usual_depth(names, sizes),
    )


def _folder_classes(table: Table, unread: pd.DataFrame, levels: Levels) -> pd.Series:
    """For a table without labels, as Hugging Face's may be: the folders that hold the images."""
    could = [name for name in grouping(unread) if not sounds_like_a_domain(name)]
    could = [name for name in could if not _go_together(unread[name], levels.inner)]
    has_folders = levels.depth > 0 and (levels.inner != "").all()
    if not has_folders or (could and not table.declines("class")):
        otherwise = f"say --column class={NO_COLUMN} if the folders give it" * bool(has_folders)
        raise question(table.file.name, "class", grouping(unread), otherwise)
    return levels.inner


def _confirm_class(table: Table, labels: pd.Series, unread: pd.DataFrame, levels: Levels) -> None:
    others = grouping(unread)
    if (others or levels.depth >= 2) and not _go_together(labels, levels.inner):
        has_header = not table.columns["class"].isdecimal()
        name = table.file.name + ("" if has_header else ", which has no header,")
        otherwise = f"name the domain's, as in --column domain={others[0]}" if others else ""
        raise question(name, "class", [table.columns["class"], *others], otherwise)


def _go_together(names: pd.Series, folders: pd.Series) -> bool:
    """Whether, but for a few rows, each folder has one name that no other folder has."""
    pairs = pd.DataFrame({"name": names, "folder": folders.map(name_form)}).value_counts()
    usual = pairs.reset_index().drop_duplicates("folder")
    return bool(
        usual["name"].is_unique
        and usual["count"].sum() >= _AGREEMENT * len(names)
        and len(usual) > 1
    )


def _folder_domains(
    table: Table, rows: pd.DataFrame, unread: pd.DataFrame, levels: Levels, options: DataOptions
) -> pd.Series:
    outer, labels = levels.outer[rows.index], rows["label"]
    guess = outer if levels.depth >= 2 else _one_level(rows, outer)
    guess = guess.mask(guess == "", rows["name"])
    if options.pattern:
        return guess
    ask_for_domain(table, unread, labels, guess)
    spelled_alike = (guess.map(name_form) == labels.map(name_form)).mean() >= _AGREEMENT
    if levels.depth >= 2 and guess.nunique() > 1 and (spelled_alike or follows(labels, guess)):
        raise CasError(
            f"The labels in {table.file.name} follow the folders {some(sorted(guess.unique()))}, "
            f"so those are no domains. If {some(sorted(levels.inner.unique()))} are, name that "
            "file with --layout class/domain. Otherwise give it a domain column."
        )
    return guess


def _one_level(rows: pd.DataFrame, folders: pd.Series) -> pd.Series:
    """With one level of folders, those are the domains unless the tables' names are."""
    spans_folders = folders.groupby(rows["table"]).nunique().max() > 1
    by_name = spans_folders and (follows(rows["label"], folders) or rows["name"].nunique() > 1)
    return rows["name"] if by_name else folders


def _named_by_folders(
    numbers: pd.Series, within: pd.Series, levels: Sequence[pd.Series]
) -> tuple[pd.Series, pd.Series]:
    """Numbers take the names of the first level of folders that goes with them in each group.

    The second result marks the rows that lie in another folder than their number's.
    """
    for folders in levels if all(number.isdecimal() for number in numbers.unique()) else ():
        keys = [within, numbers]
        names: dict[tuple[str, str], str] = {}
        agreeing = 0
        counts = folders.groupby([*keys, folders]).size()
        for (group, number, folder), count in counts.sort_values(
            ascending=False, kind="stable"
        ).items():
            if names.setdefault((group, number), folder) == folder:
                agreeing += count
        uses = Counter((group, name_form(folder)) for (group, _), folder in names.items())
        one_to_one = (
            max(uses.values()) == 1 and len({form for _, form in uses}) <= numbers.nunique()
        )
        if one_to_one and "" not in names.values() and agreeing >= _AGREEMENT * len(numbers):
            found = pd.Series([names[key] for key in zip(*map(list, keys), strict=True)], dtype=str)
            return found, found != folders
    return numbers, pd.Series(False, numbers.index)
