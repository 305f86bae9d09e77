"""Split lists and manifests: tables that name image files.

What a table leaves unsaid comes from its paths and its own name: the domain, the split, and the
names of numbered classes. Where the table itself speaks against that, the user is asked.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cas_core.data.catalog import Problem
from cas_core.data.layouts import roles
from cas_core.data.layouts.columns import name_and_split
from cas_core.data.layouts.finder import Finder, Words
from cas_core.data.layouts.folders import find_places, places_by_pattern, usual_depth
from cas_core.data.layouts.listing import LISTING_COLUMNS, Listing, name_form, shared, some
from cas_core.data.layouts.table import Table, problems_of
from cas_core.data.locate import locate
from cas_core.errors import CasError
from cas_core.spec.dataset import NO_COLUMN, DataOptions
from cas_core.spec.names import normalise

_AGREEMENT = 0.8  # the share of labels that must match their folder, for folders to name classes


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
    if not table.declines("domain") and (found := roles.could_be_domains(unread, labels, guess)):
        names = sorted(guess.unique())
        otherwise = f"say --column domain={NO_COLUMN} if the domains are {some(names)}"
        raise roles.question(table.file.name, "domain", found, otherwise * (len(names) > 1))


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
    cells = pd.concat([rows.drop(columns="path"), unread[roles.grouping(unread)]], axis=1)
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
    could = [name for name in roles.grouping(unread) if not roles.sounds_like_a_domain(name)]
    could = [name for name in could if not _go_together(unread[name], levels.inner)]
    has_folders = levels.depth > 0 and (levels.inner != "").all()
    if not has_folders or (could and not table.declines("class")):
        otherwise = f"say --column class={NO_COLUMN} if the folders give it" * bool(has_folders)
        raise roles.question(table.file.name, "class", roles.grouping(unread), otherwise)
    return levels.inner


def _confirm_class(table: Table, labels: pd.Series, unread: pd.DataFrame, levels: Levels) -> None:
    others = roles.grouping(unread)
    if (others or levels.depth >= 2) and not _go_together(labels, levels.inner):
        has_header = not table.columns["class"].isdecimal()
        name = table.file.name + ("" if has_header else ", which has no header,")
        otherwise = f"name the domain's, as in --column domain={others[0]}" if others else ""
        raise roles.question(name, "class", [table.columns["class"], *others], otherwise)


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
    if (
        levels.depth >= 2
        and guess.nunique() > 1
        and (spelled_alike or roles.follows(labels, guess))
    ):
        raise CasError(
            f"The labels in {table.file.name} follow the folders {some(sorted(guess.unique()))}, "
            f"so those are no domains. If {some(sorted(levels.inner.unique()))} are, name that "
            "file with --layout class/domain. Otherwise give it a domain column."
        )
    return guess


def _one_level(rows: pd.DataFrame, folders: pd.Series) -> pd.Series:
    """With one level of folders, those are the domains unless the tables' names are."""
    spans_folders = folders.groupby(rows["table"]).nunique().max() > 1
    by_name = spans_folders and (
        roles.follows(rows["label"], folders) or rows["name"].nunique() > 1
    )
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
