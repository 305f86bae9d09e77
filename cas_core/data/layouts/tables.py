"""Split lists and manifests: tables that name image files.

What a table leaves unsaid comes from its paths and its own name: the domain, the split, and the
names of numbered classes.
"""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cas_core.data.catalog import Problem
from cas_core.data.layouts.columns import name_and_split
from cas_core.data.layouts.finder import Finder
from cas_core.data.layouts.folders import find_places, usual_depth
from cas_core.data.layouts.listing import LISTING_COLUMNS, Listing, as_rows, name_form, shared, some
from cas_core.data.layouts.text import Table
from cas_core.data.locate import locate
from cas_core.errors import CasError

_AGREEMENT = 0.8  # the share of labels that must match their folder, for folders to name classes


def read_tables(tables: Sequence[Table], images: str | None) -> Listing:
    rows, problems, notes = _found_rows(tables, locate(images) if images else None)
    folders = rows["path"].str.replace(r"[^/\\]*$", "", regex=True)
    root = Path(os.path.commonpath(list(folders.unique())))
    rows["path"] = rows["path"].str.slice(len(str(root / "_")) - 1).str.replace(os.sep, "/")
    _refuse_rivals(rows)

    parts = {folder: Path(folder).relative_to(root).parts for folder in folders.unique()}
    sizes = {parts[folder]: size for folder, size in folders.value_counts().items()}
    names = {folder: place.names for folder, place in find_places(sizes).items()}
    outer = folders.map({folder: "".join(names[key][:1]) for folder, key in parts.items()})
    inner = folders.map({folder: "".join(names[key][-1:]) for folder, key in parts.items()})
    if (unsaid := rows["domain"] == "").any():
        domains = outer if usual_depth(names, sizes) >= 2 else _domains(rows, outer)
        rows["domain"] = rows["domain"].mask(unsaid, domains.mask(domains == "", rows["name"]))
    rows["label"], remarks = _class_names(rows, inner)

    kind = "Split lists" if tables[0].kind == "lists" else "A manifest"
    first = rows.iloc[0]
    layout = (
        f"{kind} ({some(table.file.name for table in tables)}): "
        f"{first['path']} is class {first['label']!r} in domain {first['domain']!r}."
    )
    typed = tables[0].kind == "manifest"
    return Listing(root, rows[LISTING_COLUMNS], layout, problems, (*notes, *remarks), typed)


def _found_rows(
    tables: Sequence[Table], images: Path | None
) -> tuple[pd.DataFrame, tuple[Problem, ...], list[str]]:
    """The entries whose files exist, with absolute paths and their table's name."""
    paths = [[entry.path.replace("\\", "/") for entry in table.entries] for table in tables]
    if not any(paths):
        cause = "".join(f" {first.path}: {first.reason}" for first in tables[0].problems[:1])
        raise CasError(f"{tables[0].file} lists no images.{cause}")
    heads = {path.rpartition("/")[0] for written in paths for path in written}
    finder = Finder(images, spare=len(shared(tuple(head.split("/")) for head in heads)))
    frames, problems, notes = [], [], []
    for table, written in zip(tables, paths, strict=True):
        name, split = name_and_split(table.file)
        found = list(zip(finder.find_all(table.file, written), table.entries, strict=True))
        records = [(file, row.domain, row.label, row.split or split) for file, row in found if file]
        frames.append(as_rows(records).assign(name=name, table=str(table.file)))
        problems += table.problems
        problems += [Problem(row.path, "The file is missing.") for file, row in found if not file]
        if not records:
            notes.append(f"None of the images in {table.file.name} was found.")
    rows = pd.concat(frames, ignore_index=True)
    if rows.empty:
        example = next(path for written in paths for path in written)
        raise CasError(
            f"The images of {tables[0].file.name}, such as {example!r}, are not in or near "
            f"{images or tables[0].file.parent}. Name their folder with --images."
        )
    return rows, tuple(dict.fromkeys(problems)), notes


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


def _domains(rows: pd.DataFrame, folders: pd.Series) -> pd.Series:
    """With one level of folders, those are the domains unless the tables' names are."""
    follows_labels = rows["label"].groupby(folders).nunique().max() == 1
    spans_folders = folders.groupby(rows["table"]).nunique().max() > 1
    by_name = spans_folders and (follows_labels or rows["name"].nunique() > 1)
    return rows["name"] if by_name else folders


def _class_names(rows: pd.DataFrame, folders: pd.Series) -> tuple[pd.Series, list[str]]:
    """Numbered classes take their folders' names, if in every domain the two go together."""
    labels = rows["label"]
    if not all(label.isdecimal() for label in labels.unique()):
        return labels, []
    keys = [rows["domain"], labels]
    names: dict[tuple[str, str], str] = {}
    agreeing = 0
    counts = folders.groupby([*keys, folders]).size().sort_values(ascending=False, kind="stable")
    for (domain, label, folder), count in counts.items():
        if names.setdefault((domain, label), folder) == folder:
            agreeing += count
    uses = Counter((domain, name_form(folder)) for (domain, _), folder in names.items())
    one_to_one = max(uses.values()) == 1 and len({form for _, form in uses}) <= labels.nunique()
    if not one_to_one or "" in names.values() or agreeing < _AGREEMENT * len(rows):
        return labels, []
    named = pd.Series([names[key] for key in zip(*map(list, keys), strict=True)], dtype=str)
    odd = rows.loc[named != folders, "path"].unique()
    note = f"Label and folder disagree, and the label was taken, for {some(odd)}."
    return named, [note] if len(odd) else []
