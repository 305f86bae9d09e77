"""Which layout a file or folder is. Files that describe the images outrank bare folders."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cas_core.data.catalog import Problem
from cas_core.data.layouts import roles
from cas_core.data.layouts.finder import stem_form
from cas_core.data.layouts.folders import read_folders
from cas_core.data.layouts.listing import Listing, some
from cas_core.data.layouts.manifests import read_tables
from cas_core.data.layouts.parquet import holds_images, read_parquet
from cas_core.data.layouts.table import TABLE_SUFFIXES, Table, read_table
from cas_core.data.layouts.tree import Tree, walk
from cas_core.errors import CasError
from cas_core.spec.dataset import DataOptions
from cas_core.spec.names import choose

LAYOUTS = ("folders", "lists", "manifest", "parquet")
_MOST_TABLES = 1_000  # more files of one suffix than this are captions or boxes, not lists
_LEAST_COVERAGE = 0.9  # DomainNet's lists leave out 2 % of its files
_UNLABELLED_FOLDER = re.compile(r"(^|[/_ -])(test|unlabell?ed)\d*([_ -][^/]*)?/", re.IGNORECASE)


class Found(NamedTuple):
    """What describes the images of a folder."""

    tables: list[Table]
    parquet: list[Path]  # with images inside
    passed_over: list[Table]  # they name images, and give no labels where other tables do


def list_images(location: Path, options: DataOptions) -> Listing:
    if not location.is_dir():
        return read_file(location, options)
    kind = "folders" if options.pattern else options.layout
    kind = kind and choose("layout", kind, LAYOUTS)
    tree = walk(location)
    found = Found([], [], []) if kind == "folders" else describing(tree, options)
    kinds: dict[str, Path] = {table.kind: table.file for table in found.tables}
    if found.parquet:
        kinds["parquet"] = found.parquet[0]
    if kind and kind not in (*kinds, "folders"):
        raise CasError(f"--layout {kind} does not fit: {location} holds no such files.")
    if not kinds:
        refuse_columns(location, options)
        return read_folders(tree, options.pattern)
    if not kind and len(kinds) > 1:
        raise CasError(
            f"{location} holds {some(file.name for file in kinds.values())}. "
            f"Say which to read with --layout {' or --layout '.join(kinds)}."
        )
    chosen = kind or next(iter(kinds))
    if chosen == "parquet":
        listing = read_parquet(location, found.parquet, options.columns)
    else:
        listing = read_tables([table for table in found.tables if table.kind == chosen], options)
    if not kind:
        _require_coverage(listing, tree, found, chosen)
    return with_the_rest(listing, tree, found)


def read_file(file: Path, options: DataOptions, domain: str = "") -> Listing:
    """With `domain`, that is the domain of every row that names none."""
    suffix = file.suffix.lower()
    if suffix not in (*TABLE_SUFFIXES, ""):
        raise CasError(
            f"{file.name} is not a folder, list, manifest or parquet file. "
            "Unpack an archive, and save a spreadsheet as CSV."
        )
    is_parquet = suffix == ".parquet"
    if not (is_parquet and holds_images(file)) and (table := read_table(file, options.columns)):
        return read_tables([table], options, domain)
    if is_parquet:
        return read_parquet(file.parent, [file], options.columns, domain)
    raise CasError(
        f"{file.name} has neither a header with the columns path, domain and class, "
        "nor lines of a path and a label. Name other columns with --column ROLE=NAME."
    )


def describing(tree: Tree, options: DataOptions) -> Found:
    # Beside image files, a parquet file may hold only their metadata.
    parquet = [file for file in tree.files(".parquet") if not tree.images or holds_images(file)]
    tables = list(_tables(tree, options, set(parquet)))
    sure = [table for table in tables if table.labelled and not table.assumed]
    # Kaggle's sample submission has a column of labels, and all of them are made up.
    used = [table for table in sure or tables if "submission" not in table.file.name.lower()]
    used = used if any(table.labelled for table in used) or not parquet else []
    return Found(used, parquet, [table for table in tables if table not in used])


def refuse_columns(location: Path, options: DataOptions) -> None:
    if options.columns:
        raise CasError(f"--column names the columns of a table, and none is read in {location}.")


def with_the_rest(listing: Listing, tree: Tree, found: Found) -> Listing:
    """The listing, with every file of the folder that it leaves out."""
    notes = [
        f"{table.file.name} was not read, as it gives no true labels."
        for table in found.passed_over
    ]
    if left_out := unlisted(listing, tree):
        notes.append(f"{len(left_out):,} images are not listed, and were left out.")
    files = [*found.parquet, *(table.file for table in (*found.tables, *found.passed_over))]
    read = {file.relative_to(tree.root).as_posix() for file in files} | _listed(listing, tree)
    problems = [*tree.skipped(read), *(Problem(path, "No table lists it.") for path in left_out)]
    return replace(listing, problems=(*listing.problems, *problems), notes=(*listing.notes, *notes))


def unlisted(listing: Listing, tree: Tree) -> list[str]:
    """The folder's images that no row names, not even one that was skipped."""
    listed = _listed(listing, tree)
    return [path for path in tree.image_paths() if path not in listed]


def _listed(listing: Listing, tree: Tree) -> set[str]:
    top, start = (f"{root.as_posix().rstrip('/')}/" for root in (tree.root, listing.root))
    return {(start + path).removeprefix(top) for path in listing.rows["path"]}


def _tables(tree: Tree, options: DataOptions, with_images: set[Path]) -> Iterator[Table]:
    """The files that say something about images. With `--column`, those that have the columns."""
    stems = cache(lambda: {stem_form(name) for names in tree.images.values() for name in names})
    lacking, any_found = None, False
    for suffix in TABLE_SUFFIXES:
        files = [file for file in tree.files(suffix) if file.is_file() and file not in with_images]
        for file in files if len(files) <= _MOST_TABLES else ():
            try:
                table = read_table(file, options.columns)
                if table and "path" in table.columns and (table.is_plain or _tells(table, stems())):
                    any_found = True
                    yield table
            except roles.UnknownColumn as error:
                lacking = lacking or error
    if lacking and not any_found and not with_images:
        raise lacking


def _tells(table: Table, stems: set[str]) -> bool:
    """Whether its rows are the folder's images, and fall into groups: captions do not."""
    names = [re.split(r"[/\\]", path)[-1] for path in table.paths.head(100)]
    others = table.sheet.cells.drop(columns=table.columns["path"], errors="ignore")
    are_images = 2 * sum(stem_form(name) in stems for name in names) > len(names)
    return are_images and ("domain" in table.columns or bool(roles.grouping(others)))


def _require_coverage(listing: Listing, tree: Tree, found: Found, kind: str) -> None:
    """Tables that leave out many of the folder's images may not be what the user means."""
    present = sum(map(len, tree.images.values()))
    listed = listing.rows["path"].nunique()
    # A competition ships its test images without labels.
    tested = sum(bool(_UNLABELLED_FOLDER.search(path)) for path in unlisted(listing, tree))
    spare = max([tested, *(len(table.paths) for table in found.passed_over)])
    spare += sum(len(table.reading.faults) for table in found.tables if table.kind == kind)
    if listed + spare < _LEAST_COVERAGE * present:
        raise CasError(
            f"{tree.root} holds {present:,} images, but its tables list only {listed:,}. "
            f"Say --layout {kind} to use those, or --layout folders to use all."
        )
