"""Parquet files as Hugging Face writes them, with the images' bytes inside.

Which layout a file or folder is. Files that describe the images outrank bare folders.

One folder or table as one domain, whose classes must be those that the models know.

The table that a file or folder would be read by, for a user to choose its columns.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cas_core.data.catalog import MAX_IMAGES, UNLABELLED, Problem, skipped_words
from cas_core.data.classes import ClassMap
from cas_core.data.columns import UnknownColumn, grouping, question
from cas_core.data.files import Listing, Tree, as_rows, name_form, some, walk
from cas_core.data.finder import stem_form
from cas_core.data.folders import find_places, read_folders
from cas_core.data.images import image_column, open_parquet, row_path
from cas_core.data.manifests import TABLE_SUFFIXES, Table, ask_for_domain, read_table, read_tables
from cas_core.data.names import find_columns, name_and_split
from cas_core.data.sheets import Sheet, parquet_cells
from cas_core.errors import CasError
from cas_core.settings.measurements import DataOptions
from cas_core.settings.names import choose

_ROW = "row"


LAYOUTS = ("folders", "lists", "manifest", "parquet")
_MOST_TABLES = 1_000  # more files of one suffix than this are captions or boxes, not lists
_LEAST_COVERAGE = 0.9  # DomainNet's lists leave out 2 % of its files
_UNLABELLED_FOLDER = re.compile(r"(^|[/_ -])(test|unlabell?ed)\d*([_ -][^/]*)?/", re.IGNORECASE)


ClassOf = Callable[[str], str | None]


def holds_images(file: Path) -> bool:
    try:
        with open_parquet(file) as parquet:
            image_column(file, parquet.schema_arrow)
    except CasError:
        return False
    return True


def parquet_table(root: Path, file: Path, typed: Mapping[str, str]) -> Table:
    with open_parquet(file) as parquet:
        image_column(file, parquet.schema_arrow)
        if parquet.metadata.num_rows > MAX_IMAGES:
            raise CasError(f"{file} holds too many rows: the limit is {MAX_IMAGES:,}.")
        cells = parquet_cells(parquet)
    path = file.relative_to(root).as_posix()
    cells = cells.drop(columns=find_columns(file, list(cells)).get("path", []))
    cells[_ROW] = pd.Series([row_path(path, row) for row in cells.index], dtype=str)
    return Table(Sheet(file, cells), "parquet", {**typed, "path": _ROW})


def read_parquet(
    root: Path, files: Sequence[Path], typed: Mapping[str, str], domain: str = ""
) -> Listing:
    """Without a column for it, the split is the one in the file's name, and so is the domain.

    With `domain`, that is the domain of every row that names none, and labels may be absent.
    """
    frames, others, problems, notes = [], [], [], []
    for file in files:
        table = parquet_table(root, file, typed)
        rows, unread, faults, remarks = table.reading
        if not domain and (not table.labelled or table.assumed):
            raise question(file.name, "class", [h for h in table.sheet.header if h != _ROW])
        name, split = name_and_split(file)
        frames.append(
            rows.assign(split=rows["split"] if "split" in table.columns else split, name=name)
        )
        others.append(unread)
        problems += [Problem(table.paths[line], why) for line, why in faults.items()]
        notes += remarks
        if sum(map(len, frames)) > MAX_IMAGES:
            raise CasError(f"{root} holds too many rows: the limit is {MAX_IMAGES:,}.")
    rows = pd.concat(frames, ignore_index=True)
    if rows.empty:
        raise CasError(f"No row of {files[0].name} is usable.{skipped_words(problems)}")
    names, unsaid = rows.pop("name"), rows["domain"] == ""
    if unsaid.any() and not domain:
        unread = pd.concat(others, ignore_index=True)[unsaid]
        ask_for_domain(table, unread, rows["label"], names[unsaid])
    rows["domain"] = rows["domain"].mask(unsaid, domain or names)
    layout = f"Parquet files ({some(file.name for file in files)}), with an image in each row."
    return Listing(root, rows, layout, tuple(problems), tuple(dict.fromkeys(notes)))


class LabelFiles(NamedTuple):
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
    found = LabelFiles([], [], []) if kind == "folders" else describing(tree, options)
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


def describing(tree: Tree, options: DataOptions) -> LabelFiles:
    # Beside image files, a parquet file may hold only their metadata.
    parquet = [file for file in tree.files(".parquet") if not tree.images or holds_images(file)]
    tables = list(_tables(tree, options, set(parquet)))
    sure = [table for table in tables if table.labelled and not table.assumed]
    # Kaggle's sample submission has a column of labels, and all of them are made up.
    used = [table for table in sure or tables if "submission" not in table.file.name.lower()]
    used = used if any(table.labelled for table in used) or not parquet else []
    return LabelFiles(used, parquet, [table for table in tables if table not in used])


def refuse_columns(location: Path, options: DataOptions) -> None:
    if options.columns:
        raise CasError(f"--column names the columns of a table, and none is read in {location}.")


def with_the_rest(listing: Listing, tree: Tree, found: LabelFiles) -> Listing:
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
            except UnknownColumn as error:
                lacking = lacking or error
    if lacking and not any_found and not with_images:
        raise lacking


def _tells(table: Table, stems: set[str]) -> bool:
    """Whether its rows are the folder's images, and fall into groups: captions do not."""
    names = [re.split(r"[/\\]", path)[-1] for path in table.paths.head(100)]
    others = table.sheet.cells.drop(columns=table.columns["path"], errors="ignore")
    are_images = 2 * sum(stem_form(name) in stems for name in names) > len(names)
    return are_images and ("domain" in table.columns or bool(grouping(others)))


def _require_coverage(listing: Listing, tree: Tree, found: LabelFiles, kind: str) -> None:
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


def read_new_domain(
    location: Path, name: str, classes: Sequence[str], options: DataOptions, renamed: ClassMap
) -> Listing:
    """Labels come from a table that gives most images a known class, or else from folders."""
    known = {name_form(label): label for label in classes}

    def class_of(written: str) -> str | None:
        label = renamed.name(written)
        return label if label in classes else known.get(name_form(label))

    if not location.is_dir():
        return _labelled(read_file(location, options, name), name, class_of)
    tree = walk(location)
    found = describing(tree, options)
    if found.parquet and not tree.images:
        listing = read_parquet(location, found.parquet, options.columns, name)
        return with_the_rest(_labelled(listing, name, class_of), tree, found)
    if not tree.images:
        raise CasError(f"{tree.root} holds no images.{skipped_words(tree.skipped())}")
    if not found.tables:
        refuse_columns(location, options)
        return _from_folders(tree, name, class_of)
    try:
        listing = read_tables(found.tables, options, name)
        left_out = len(unlisted(listing, tree))
        if left_out > len(listing.rows) and not options.columns:
            raise CasError(f"It leaves out {left_out:,} images. To use the rest, name that file.")
        return with_the_rest(_labelled(listing, name, class_of), tree, found)
    except CasError as error:
        if options.columns:
            raise
        # The images can be assessed without it, and nobody asked for it.
        listing = _from_folders(tree, name, class_of)
        note = f"{found.tables[0].file.name} was not read. {error}"
        return replace(listing, notes=(note, *listing.notes))


def _labelled(listing: Listing, name: str, class_of: ClassOf) -> Listing:
    """A table's rows under the known classes: those of the domain `name`, if it names several."""
    rows, notes = listing.rows, []
    domains = sorted(rows["domain"].unique())
    if len(domains) > 1 and (own := rows["domain"].map(name_form) == name_form(name)).any():
        notes.append(f"Only the {own.sum():,} rows of the domain {name!r} were read.")
        rows = rows[own]
    elif len(domains) > 1:
        notes.append(f"The domains {some(domains)} were read as one. --name picks one of them.")
    written = rows["label"].unique()
    labels = rows["label"].map({label: label and class_of(label) for label in written})
    strangers = sorted(rows.loc[labels.isna(), "label"].unique())
    if labels.isna().all():
        raise CasError(
            f"The labels {some(strangers)} name none of the classes. Translate them with "
            "--class-map, or name another column with --column class=NAME."
        )
    if strangers:
        notes.append(
            f"The labels {some(strangers)} name none of the classes, so they were left out."
        )
    problems = (
        Problem(path, "Its label is no known class.") for path in rows["path"][labels.isna()]
    )
    return replace(
        listing,
        rows=rows.assign(domain=name, label=labels, split="").dropna(),
        problems=(*listing.problems, *problems),
        notes=(*listing.notes, *notes),
    )


def _from_folders(tree: Tree, name: str, class_of: ClassOf) -> Listing:
    """An image's class is the innermost folder named after one.

    Without such folders no image has a label, and so it is if more images lie loose beside them.
    """
    sizes = {folder: len(files) for folder, files in tree.images.items()}
    labels = {}
    for folder, place in find_places(sizes).items():
        # A split level may be named like a class: DomainNet has `train`.
        names = place.names if place.split and place.names else folder
        labels[folder] = [UNLABELLED, *filter(None, map(class_of, names))][-1]
    above = {folder[:n] for folder, label in labels.items() if label for n in range(len(folder))}
    filed = sum(sizes[folder] for folder, label in labels.items() if label)
    loose = sum(sizes[folder] for folder, label in labels.items() if not label and folder in above)
    labelled = filed > loose

    records, problems, notes = [], tree.skipped(), []
    for folder, files in tree.images.items():
        paths = ["/".join((*folder, file)) for file in files]
        if labelled and not labels[folder]:
            problems += [Problem(path, "It lies in no known class's folder.") for path in paths]
        else:
            records += [(path, name, labels[folder] * labelled, "") for path in paths]
    if filed and not labelled:
        notes.append(
            f"{loose:,} of the {loose + filed:,} images lie loose beside the class folders, so "
            "all count as unlabelled."
        )
    strangers = sorted({f[-1] for f, label in labels.items() if f and not label and f not in above})
    if strangers and len(labels) > 1:
        fate = "they were left out" if labelled else "the images count as unlabelled"
        notes.append(
            f"The folders {some(strangers)} name none of the classes, so {fate}. "
            "--class-map translates names."
        )
    layout = "One domain, with a folder a class." if labelled else "One domain, without labels."
    return Listing(tree.root, as_rows(records), layout, tuple(problems), tuple(notes))


def first_table(location: Path) -> Table | None:
    if location.is_dir():
        found = describing(walk(location), DataOptions())
        if found.tables or not found.parquet:
            return next(iter(found.tables), None)
        location = found.parquet[0]
    if location.suffix.lower() == ".parquet" and holds_images(location):
        return parquet_table(location.parent, location, {})
    return read_table(location, {}) if location.suffix.lower() in (*TABLE_SUFFIXES, "") else None
