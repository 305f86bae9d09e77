"""From lists, manifests and parquet tables to a listing of images.

What a table leaves unsaid comes from its paths and its own name: the domain, the split, and the
names of numbered classes. Where the table itself speaks against that, the user is asked.
"""

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cas_core.data.catalog import LISTING_COLUMNS, MAX_IMAGES, Listing, Problem, with_skipped
from cas_core.data.columns import (
    ROW_NUMBER,
    categorical,
    could_be_domains,
    flag_for,
    follows,
    question,
    sounds_like_a_domain,
    sounds_like_a_group,
)
from cas_core.data.files import locate
from cas_core.data.finder import Finder, Words
from cas_core.data.folders import domain_named_after, find_places, places_by_pattern, usual_depth
from cas_core.data.names import (
    clean_name,
    is_untagged,
    name_and_split,
    name_form,
    shared_start,
    some,
)
from cas_core.data.paths import plain_path
from cas_core.data.tables import Table, parquet_table
from cas_core.errors import CasError
from cas_core.settings.measurements import NO_COLUMN, DataOptions
from cas_core.settings.names import normalise

_AGREEMENT = 0.8  # the share of labels that must match their folder, for folders to name classes
_MOST_REPEATED = 0.1  # tables that share more of their rows are versions of one another


class _Levels(NamedTuple):
    """The folders that tell each row's image from the others."""

    outer: pd.Series
    inner: pd.Series
    depth: int  # how many such levels most images have
    splits: pd.Series
    groups: pd.Series


def read_tables(tables: Sequence[Table], options: DataOptions, domain: str = "") -> Listing:
    """Return the images that lists or manifests name.

    `domain` is the name of a new domain, and is given to every row that names none.
    """
    rows, unread, problems, notes = _rows_with_files(tables, options.images)
    folders = rows["path"].str.replace(r"[^/\\]*$", "", regex=True)
    root = Path(os.path.commonpath(list(folders.unique())))
    start = len(str(root).rstrip(os.sep)) + 1
    rows["path"] = rows["path"].str.slice(start).str.replace(os.sep, "/")
    _refuse_versions(rows)

    levels, first = _levels(folders, root, options.pattern), tables[0]
    if options.pattern:
        rows["split"] = rows["split"].mask(rows["split"] == "", levels.splits)
        rows["group"] = rows["group"].mask(rows["group"] == "", levels.groups)
    if not first.labelled:
        rows["label"] = _classes_from_folders(first, unread, levels)
    elif first.assumed:
        _confirm_class(first, rows["label"], unread, levels)

    unsaid = rows["domain"] == ""
    class_levels = [levels.inner]
    if unsaid.any() and domain:
        rows["domain"] = rows["domain"].mask(unsaid, domain)
    elif unsaid.any():
        guess = _domains_from_folders(first, rows[unsaid], unread[unsaid], levels, options)
        rows["domain"] = rows["domain"].mask(unsaid, guess)
        if unsaid.all() and guess.nunique() == 1:
            home = Path(os.path.commonpath([table.file.parent for table in tables]))
            rows["domain"] = domain_named_after(home, root)
    elif first.kind == "lists":
        # Only a list with a column of domains can show that its classes are the outer folders.
        class_levels = [levels.inner, levels.outer]
        domain_levels = [levels.outer, levels.inner]
        rows["domain"], _ = _named_by_folders(rows["domain"], rows["label"], domain_levels)
    rows["label"], misfiled = _named_by_folders(rows["label"], rows["domain"], class_levels)
    if misfiled:
        paths = some(rows.loc[misfiled, "path"].unique())
        notes.append(f"Label and folder disagree, and the label was taken, for {paths}.")
    if not domain:
        notes += _group_notes(first, rows, unread)
    return Listing(
        root,
        rows[LISTING_COLUMNS],
        _layout_in_words(tables, rows),
        tuple(dict.fromkeys(problems)),
        tuple(dict.fromkeys(notes)),
        typed=first.kind == "manifest",
    )


def read_parquet(
    root: Path, files: Sequence[Path], options: DataOptions, domain: str = ""
) -> Listing:
    """Return the images inside parquet files. A file's name gives what no column does.

    `domain` is the name of a new domain, whose labels may be absent.
    """
    if options.images:
        raise CasError(f"{files[0].name} has its images inside. Leave out --images.")
    frames, others, problems, notes = [], [], [], []
    for file in files:
        table = parquet_table(root, file, options.columns)
        content = table.content
        if not domain and (not table.labelled or table.assumed):
            raise question(file.name, "class", [x for x in table.sheet.header if x != ROW_NUMBER])
        name, split = name_and_split(file)
        splits = content.rows["split"] if "split" in table.columns else split
        frames.append(content.rows.assign(split=splits, name=name))
        others.append(content.unread)
        problems += [Problem(table.paths[line], why) for line, why in content.faults.items()]
        notes += content.notes
        if sum(map(len, frames)) > MAX_IMAGES:
            raise CasError(f"{root} holds too many rows: the limit is {MAX_IMAGES:,}.")
    rows, unread = pd.concat(frames, ignore_index=True), pd.concat(others, ignore_index=True)
    if rows.empty:
        raise CasError(with_skipped(f"No row of {files[0].name} is usable.", problems))
    names, unsaid = rows.pop("name"), rows["domain"] == ""
    if not domain:
        notes += _group_notes(table, rows, unread)
        if unsaid.any():
            _ask_for_domain(table, unread[unsaid], rows["label"], names[unsaid])
        if unsaid.all() and names.nunique() == 1:
            domain = domain_named_after(root, root / names.iloc[0])
    rows["domain"] = rows["domain"].mask(unsaid, domain or names)
    layout = f"Parquet files ({some(file.name for file in files)}), with an image in each row."
    return Listing(root, rows, layout, tuple(problems), tuple(dict.fromkeys(notes)))


def _layout_in_words(tables: Sequence[Table], rows: pd.DataFrame) -> str:
    tagged = (row for _, row in rows.iterrows() if not is_untagged(row["label"]))
    example = next(tagged, rows.iloc[0])
    kind = "Split lists" if tables[0].kind == "lists" else "A manifest"
    names = some(dict.fromkeys(table.file.name for table in tables))
    return (
        f"{kind} ({names}): {example['path']} is class {example['label']!r} in domain "
        f"{example['domain']!r}. {tables[0].columns_in_words()}"
    ).strip()


def _rows_with_files(
    tables: Sequence[Table], images: str | None
) -> tuple[pd.DataFrame, pd.DataFrame, list[Problem], list[str]]:
    """Return the rows whose files exist, their unread cells, and the problems and notes.

    Each row has its absolute `path`, its `table`, and the `name` that this table's own gives.
    """
    paths = [[plain_path(path) for path in table.content.rows["path"]] for table in tables]
    if not any(paths):
        raise CasError(with_skipped(f"{tables[0].file} lists no images.", tables[0].problems))
    heads = {path.rpartition("/")[0] for written in paths for path in written}
    home = locate(images) if images else None
    finder = Finder(home, prefix=len(shared_start(tuple(head.split("/")) for head in heads)))
    frames, others, problems, notes = [], [], [], []
    for table, written in zip(tables, paths, strict=True):
        name, split = name_and_split(table.file)
        rows = table.content.rows
        rows = rows.assign(split=rows["split"].mask(rows["split"] == "", split))
        files = finder.find_all(table.file, written, partial(_row_words, table, rows, name))
        found = pd.Series(files, rows.index, dtype=object).notna()
        frames.append(rows.assign(path=files, name=name, table=str(table.file))[found])
        others.append(table.content.unread[found])
        problems += table.problems
        problems += [Problem(path, "The file is missing.") for path in rows["path"][~found]]
        notes += table.content.notes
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
    return rows, pd.concat(others, ignore_index=True), problems, notes


def _row_words(table: Table, rows: pd.DataFrame, name: str) -> list[Words]:
    """Return what each row says that its image's folders may say too."""
    unread = table.content.unread
    cells = pd.concat([rows.drop(columns="path"), unread[categorical(unread)]], axis=1)
    words = cache(lambda row: frozenset(map(normalise, (*row, name))))
    return [words(row) for row in cells.itertuples(index=False, name=None)]


def _refuse_versions(rows: pd.DataFrame) -> None:
    """Refuse tables that give the same images the same split."""
    claims = rows.drop_duplicates(["table", "path", "split"])
    repeated = claims[claims.duplicated(["path", "split"], keep=False)]
    if len(repeated) > _MOST_REPEATED * len(claims):
        versions = repeated.loc[repeated["path"] == repeated["path"].iloc[0], "table"]
        raise CasError(
            f"{some(versions)} list the same images. Name the one file or folder that you mean, "
            "or say --layout folders."
        )


def _levels(folders: pd.Series, root: Path, pattern: str | None) -> _Levels:
    parts = {folder: Path(folder).relative_to(root).parts for folder in folders.unique()}
    sizes = {parts[folder]: size for folder, size in folders.value_counts().items()}
    places = places_by_pattern(sizes, pattern) if pattern else find_places(sizes)
    place_of = {folder: places[key] for folder, key in parts.items()}
    return _Levels(
        outer=folders.map({x: "".join(place.names[:1]) for x, place in place_of.items()}),
        inner=folders.map({x: "".join(place.names[-1:]) for x, place in place_of.items()}),
        depth=usual_depth({key: place.names for key, place in places.items()}, sizes),
        splits=folders.map({x: place.split for x, place in place_of.items()}),
        groups=folders.map({x: place.group for x, place in place_of.items()}),
    )


def _classes_from_folders(table: Table, unread: pd.DataFrame, levels: _Levels) -> pd.Series:
    """Return the folders as the classes of a table without labels, unless a column could be."""
    rivals = [
        heading
        for heading in categorical(unread)
        if not sounds_like_a_domain(heading)
        and not sounds_like_a_group(heading)
        and not _go_together(unread[heading], levels.inner)
    ]
    if levels.depth == 0 or (levels.inner == "").any():
        raise question(table.file.name, "class", categorical(unread))
    if rivals and not table.declines("class"):
        otherwise = f"say --column class={NO_COLUMN} if the folders give it"
        raise question(table.file.name, "class", categorical(unread), otherwise)
    return levels.inner


def _confirm_class(table: Table, labels: pd.Series, unread: pd.DataFrame, levels: _Levels) -> None:
    """Ask for the class's column, unless nothing else could be it or the folders agree with it."""
    others = [heading for heading in categorical(unread) if not sounds_like_a_group(heading)]
    if (others or levels.depth >= 2) and not _go_together(labels, levels.inner):
        heading, name = table.columns["class"], table.file.name
        if heading.isdecimal():
            name += ", which has no header,"
        otherwise = f"name the domain's, as in {flag_for('domain', others[0])}" if others else ""
        raise question(name, "class", [heading, *others], otherwise)


def _go_together(names: pd.Series, folders: pd.Series) -> bool:
    """Return whether, but for a few rows, each folder has one name that no other folder has."""
    pairs = pd.DataFrame({"name": names, "folder": folders.map(name_form)}).value_counts()
    usual = pairs.reset_index().drop_duplicates("folder")
    agree = usual["count"].sum() >= _AGREEMENT * len(names)
    return bool(len(usual) > 1 and usual["name"].is_unique and agree)


def _domains_from_folders(
    table: Table, rows: pd.DataFrame, unread: pd.DataFrame, levels: _Levels, options: DataOptions
) -> pd.Series:
    """Return the outer folders or the tables' names as the domains, unless that is in doubt."""
    guess, labels = levels.outer[rows.index], rows["label"]
    if levels.depth < 2:
        # One level of folders is the domains, unless the tables are and those are the classes.
        spans_folders = guess.groupby(rows["table"]).nunique().max() > 1
        if spans_folders and (_mostly_follows(labels, guess) or rows["name"].nunique() > 1):
            guess = rows["name"]
    guess = guess.mask(guess == "", rows["name"])
    if options.pattern:
        return guess
    _ask_for_domain(table, unread, labels, guess)
    if levels.depth >= 2 and guess.nunique() > 1 and _mostly_follows(labels, guess):
        raise CasError(
            f"The labels in {table.file.name} follow the folders {some(sorted(guess.unique()))}, "
            f"so those are no domains. If {some(sorted(levels.inner.unique()))} are, name that "
            "file with --layout class/domain, and if there is one domain, with --layout "
            "'class/*'. Otherwise give it a domain column."
        )
    return guess


def _mostly_follows(labels: pd.Series, folders: pd.Series) -> bool:
    """Return whether each folder has one label, or most are spelled like their folder."""
    spelled_alike = (folders.map(name_form) == labels.map(name_form)).mean() >= _AGREEMENT
    return bool(spelled_alike or follows(labels, folders))


def _ask_for_domain(
    table: Table, unread: pd.DataFrame, labels: pd.Series, guess: pd.Series
) -> None:
    """Refuse to take the domain from folders or file names while a column could give it."""
    candidates = [] if table.declines("domain") else could_be_domains(unread, labels, guess)
    if not candidates:
        return
    names = sorted(guess.unique())
    case = f"the domains are {some(names)}" if len(names) > 1 else "there is only one domain"
    otherwise = f"say --column domain={NO_COLUMN} if {case}"
    groups = [heading for heading in candidates if sounds_like_a_group(heading)]
    if groups:
        otherwise += f". For images that belong together, say {flag_for('group', groups[0])}"
    raise question(table.file.name, "domain", candidates, otherwise)


def _group_notes(table: Table, rows: pd.DataFrame, unread: pd.DataFrame) -> list[str]:
    """Return a note for each unread column that looks like groups which the split would part."""
    if "group" in table.typed or (rows["group"] != "").any():
        return []
    notes = []
    for heading in filter(sounds_like_a_group, unread):
        names = unread[heading].fillna("").map(clean_name)
        trained = names[(names != "") & rows["split"].isin(["train", ""])]
        validated = names[rows["split"] == "val"]
        if trained.isin(validated).any():
            notes.append(
                f"Your splits put images of one {heading!r} in both training and validation, "
                "which may flatter source accuracy."
            )
        elif validated.empty and 1 < trained.nunique() < len(trained):
            notes.append(
                f"The column {heading!r} looks like groups of related images. The random split "
                "parts them, which flatters source accuracy. To keep each on one side, say "
                f"{flag_for('group', heading)}."
            )
    return notes


def _named_by_folders(
    names: pd.Series, within: pd.Series, levels: Sequence[pd.Series]
) -> tuple[pd.Series, list[int]]:
    """Return numbered `names` by the first level of folders that goes with them, if one does.

    Each value of `within` may number them in its own way. Also return the rows that lie in
    another folder than their number's. Marks such as -1 or 1|2 stay as they are.
    """
    distinct = names.unique()
    if any(any(map(str.isalpha, name)) and not is_untagged(name) for name in distinct):
        return names, []
    numbers = names[names.isin([name for name in distinct if name.isdecimal()])]
    if 2 * len(numbers) <= len(names):
        return names, []
    within = within[numbers.index]
    for level in levels:
        folders = level[numbers.index]
        counts = folders.groupby([within, numbers, folders]).size()
        counts = counts.sort_values(ascending=False, kind="stable")
        commonest = counts[~counts.index.droplevel(2).duplicated()]
        folder_of = {(group, number): folder for group, number, folder in commonest.index}
        uses = Counter((group, name_form(folder)) for (group, _), folder in folder_of.items())
        is_one_to_one = max(uses.values()) == 1 and len({x for _, x in uses}) <= numbers.nunique()
        agree = commonest.sum() >= _AGREEMENT * len(numbers)
        if is_one_to_one and agree and "" not in folder_of.values():
            keys = zip(within.tolist(), numbers.tolist(), strict=True)
            named = pd.Series([folder_of[key] for key in keys], numbers.index, dtype=str)
            return named.reindex(names.index).fillna(names), list(named.index[named != folders])
    return names, []
