"""Which layout a file or folder is, for a data set and for a new domain.

Tables that describe the images outrank bare folders. Every file of a folder is accounted for: it
is read, listed as skipped, or a document that says nothing of the images.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cas_core.data.catalog import LISTING_COLUMNS, UNLABELLED, Listing, Problem, with_skipped
from cas_core.data.classes import ClassMap
from cas_core.data.columns import UnknownColumn, categorical
from cas_core.data.files import Tree, walk
from cas_core.data.folders import find_places, read_folders
from cas_core.data.formats import TABLE_SUFFIXES
from cas_core.data.manifests import read_parquet, read_tables
from cas_core.data.names import is_untagged, name_form, some
from cas_core.data.parquet import holds_images
from cas_core.data.paths import plain_path, stem_form, without_upload_tag
from cas_core.data.sheets import parse_json, require_known_format
from cas_core.data.strays import MASK, find_masks, refuse_other_labels, unread_label_files
from cas_core.data.tables import Table, parquet_table, read_table
from cas_core.errors import CasError
from cas_core.settings.measurements import DataOptions
from cas_core.settings.names import choose

LAYOUTS = ("folders", "lists", "manifest", "parquet")
_MOST_TABLES = 1_000  # more files of one suffix than this are captions or boxes, not lists
_LEAST_COVERAGE = 0.9  # DomainNet's lists leave out 2 % of its files
_UNLABELLED_FOLDER = re.compile(r"(^|[/_ -])(test|unlabell?ed)\d*([_ -][^/]*)?/", re.IGNORECASE)

# Gives the known class that a written label stands for, if any.
ClassOf = Callable[[str], str | None]


class _Tables(NamedTuple):
    """The tables that describe a folder's images."""

    used: Sequence[Table] = ()
    parquet: Sequence[Path] = ()  # with images inside
    passed_over: Sequence[Table] = ()  # they name images, and give no labels where others do


def list_images(location: Path, options: DataOptions) -> Listing:
    """Return the images of a data set, in whichever layout it has."""
    if not location.is_dir():
        return _read_file(location, options)
    asked = "folders" if options.pattern else options.layout
    asked = asked and choose("layout", asked, LAYOUTS)
    tree, mask_notes = _walk_less_masks(location)
    tables = _Tables() if asked == "folders" else _find_tables(tree, options)
    kinds: dict[str, Path] = {table.kind: table.file for table in tables.used}
    if tables.parquet:
        kinds["parquet"] = tables.parquet[0]
    if asked and asked not in (*kinds, "folders"):
        raise CasError(f"--layout {asked} does not fit: {location} holds no such files.")
    if not kinds:
        _refuse_table_flags(location, options)
        return _read_bare_folders(tree, options).noting(mask_notes)
    if not asked and len(kinds) > 1:
        raise CasError(
            f"{location} holds {some(file.name for file in kinds.values())}. "
            f"Say which to read with --layout {' or --layout '.join(kinds)}."
        )
    kind = asked or next(iter(kinds))
    if kind == "parquet":
        listing = read_parquet(location, tables.parquet, options)
    else:
        listing = read_tables([table for table in tables.used if table.kind == kind], options)
    if not asked:
        _require_coverage(listing, tree, tables, kind)
    return _less_masks(_with_the_rest(listing, tree, tables))


def list_new_domain(
    location: Path, name: str, classes: Sequence[str], options: DataOptions, renamed: ClassMap
) -> Listing:
    """Return the images of one more domain, under the `classes` that the models know.

    Labels come from a table that gives most images a known class, or else from the folders.
    """
    by_form = {name_form(label): label for label in classes}

    def class_of(written: str) -> str | None:
        label = renamed.name(written)
        return label if label in classes else by_form.get(name_form(label))

    if not location.is_dir():
        return _as_new_domain(_read_file(location, options, name), name, class_of)
    tree, notes = _walk_less_masks(location)
    tables = _find_tables(tree, options)
    if tables.parquet and not tree.images:
        listing = read_parquet(location, tables.parquet, options, name)
        return _with_the_rest(_as_new_domain(listing, name, class_of), tree, tables)
    if not tree.images:
        raise CasError(with_skipped(f"{tree.root} holds no images.", tree.skipped()))
    if not tables.used:
        _refuse_table_flags(location, options)
        return _new_domain_from_folders(tree, name, class_of).noting(notes + _label_notes(tree))
    try:
        listing = read_tables(tables.used, options, name)
        left_out = len(_unlisted(listing, tree))
        if left_out > len(listing.rows) and not options.columns:
            raise CasError(f"It leaves out {left_out:,} images. To use the rest, name that file.")
        return _as_new_domain(_less_masks(_with_the_rest(listing, tree, tables)), name, class_of)
    except CasError as error:
        if options.columns:
            raise
        # The images can be assessed without the table, and nobody asked for it.
        refused = tables.used[0].file
        notes.insert(0, f"{refused.name} was not read. {error}")
        notes += _label_notes(tree, [refused.relative_to(tree.root).as_posix()])
        return _new_domain_from_folders(tree, name, class_of).noting(notes)


def first_table(location: Path) -> Table | None:
    """Return the table that a file or folder would be read by, for a user to choose its columns."""
    if location.is_dir():
        tables = _find_tables(walk(location), DataOptions())
        if tables.used or not tables.parquet:
            return next(iter(tables.used), None)
        location = tables.parquet[0]
    if location.suffix.lower() == ".parquet" and holds_images(location):
        return parquet_table(location.parent, location, {})
    return read_table(location, {}) if location.suffix.lower() in (*TABLE_SUFFIXES, "") else None


def _read_file(file: Path, options: DataOptions, domain: str = "") -> Listing:
    require_known_format(file)
    suffix = file.suffix.lower()
    if suffix not in (*TABLE_SUFFIXES, ""):
        raise CasError(f"{file.name} is not a folder, list, manifest or parquet file.")
    has_images = suffix == ".parquet" and holds_images(file)
    table = None if has_images else read_table(file, options.columns)
    if table and (suffix != ".json" or len(table.sheet.cells) > 1):
        _require_layout(file, options, table.kind)
        return _less_masks(read_tables([table], options, domain))
    if suffix == ".parquet":
        _require_layout(file, options, "parquet")
        return read_parquet(file.parent, [file], options, domain)
    if not file.stat().st_size:
        raise CasError(f"{file.name} is empty.")
    if suffix == ".json":
        parse_json(file)  # or the error that says where it is broken
        raise CasError(
            f"{file.name} is no array of flat records with a path and a class. Nested "
            "JSON, such as COCO's, is not read. Save its labels as CSV, with those two columns."
        )
    raise CasError(
        f"{file.name} has neither a header with the columns path and class, nor lines of a path "
        "and a label. Give other columns by name or number, as in --column path=2."
    )


def _require_layout(file: Path, options: DataOptions, kind: str) -> None:
    """Refuse a `--layout` that cannot apply to a single file of this kind."""
    if options.pattern:
        fits = kind != "parquet"
    else:
        fits = choose("layout", options.layout or kind, LAYOUTS) == kind
    if not fits:
        raise CasError(f"--layout {options.layout} does not fit {file.name}. Leave it out.")


def _read_bare_folders(tree: Tree, options: DataOptions) -> Listing:
    label_files = unread_label_files(tree, ())
    notes = [file.note for file in label_files]
    try:
        listing = read_folders(tree, options.pattern)
    except CasError as error:
        raise CasError(" ".join([str(error), *notes[:1]])) from error
    if not options.layout:
        refuse_other_labels(label_files, listing.rows["label"].unique())
    return listing.noting(notes)


def _walk_less_masks(folder: Path) -> tuple[Tree, list[str]]:
    """Return a folder's tree with its masks listed as skipped, and the notes on them."""
    tree = walk(folder)
    masks, notes = find_masks(folder, tree.image_paths())
    if masks:
        kept = {
            inner: [name for name in names if "/".join((*inner, name)) not in masks]
            for inner, names in tree.images.items()
        }
        tree.images = {inner: names for inner, names in kept.items() if names}
        tree.problems += [Problem(path, MASK) for path in sorted(masks)]
    return tree, notes


def _less_masks(listing: Listing) -> Listing:
    """Return a table's listing less the masks. Those in a domain of their own are meant to stay."""
    for _, paths in listing.rows.groupby("domain")["path"]:
        masks, notes = find_masks(listing.root, paths)
        listing = listing.without(listing.rows["path"].isin(masks), MASK).noting(notes)
    return listing


def _find_tables(tree: Tree, options: DataOptions) -> _Tables:
    # Beside image files, a parquet file may hold only their metadata.
    parquet = [file for file in tree.files(".parquet") if not tree.images or holds_images(file)]
    tables = list(_tables_of_images(tree, options, set(parquet)))
    sure = [table for table in tables if table.labelled and not table.assumed]
    # Kaggle's sample submission has a column of labels, and all of them are made up.
    used = [table for table in sure or tables if "submission" not in table.file.name.lower()]
    if parquet and not any(table.labelled for table in used):
        used = []
    return _Tables(used, parquet, [table for table in tables if table not in used])


def _tables_of_images(tree: Tree, options: DataOptions, with_images: set[Path]) -> Iterator[Table]:
    """Yield the tables that say something of images. With `--column`, those with the columns."""
    stems = cache(lambda: {stem_form(name) for names in tree.images.values() for name in names})
    lacking, any_found = None, False
    for suffix in TABLE_SUFFIXES:
        files = [file for file in tree.files(suffix) if file.is_file() and file not in with_images]
        if len(files) > _MOST_TABLES:
            continue
        for file in files:
            try:
                table = read_table(file, options.columns)
                if table and "path" in table.columns and (table.is_plain or _sorts(table, stems())):
                    any_found = True
                    yield table
            except UnknownColumn as error:
                lacking = lacking or error
    if lacking and not any_found and not with_images:
        raise lacking


def _sorts(table: Table, stems: set[str]) -> bool:
    """Return whether a table sorts the folder's images into kinds, which captions do not."""
    names = [plain_path(path).rpartition("/")[2] for path in table.paths.head(100)]
    known = [x for x in names if {stem_form(x), stem_form(without_upload_tag(x))} & stems]
    others = table.sheet.cells.drop(columns=table.columns["path"], errors="ignore")
    return 2 * len(known) > len(names) and ("domain" in table.columns or bool(categorical(others)))


def _refuse_table_flags(location: Path, options: DataOptions) -> None:
    if options.images:
        raise CasError(f"--images says where a table's images lie, and none is read in {location}.")
    if options.columns:
        raise CasError(f"--column names the columns of a table, and none is read in {location}.")


def _require_coverage(listing: Listing, tree: Tree, tables: _Tables, kind: str) -> None:
    """Refuse tables that leave out many of the folder's images: they may not be what is meant."""
    present = sum(map(len, tree.images.values()))
    listed = listing.rows["path"].nunique()
    # A competition ships its test images without labels.
    tested = sum(bool(_UNLABELLED_FOLDER.search(path)) for path in _unlisted(listing, tree))
    excused = max([tested, *(len(table.paths) for table in tables.passed_over)])
    excused += sum(len(table.content.faults) for table in tables.used if table.kind == kind)
    if listed + excused < _LEAST_COVERAGE * present:
        raise CasError(
            f"{tree.root} holds {present:,} images, but its tables list only {listed:,}. "
            f"Say --layout {kind} to use those, or --layout folders to use all."
        )


def _with_the_rest(listing: Listing, tree: Tree, tables: _Tables) -> Listing:
    """Return a table's listing with a word on every file of the folder that it leaves out."""
    notes = [f"{x.file.name} was not read, as it gives no true labels." for x in tables.passed_over]
    left_out = _unlisted(listing, tree)
    if left_out:
        images = "1 image is" if len(left_out) == 1 else f"{len(left_out):,} images are"
        notes.append(f"{images} not listed, and left out.")
    files = [*tables.parquet, *(table.file for table in (*tables.used, *tables.passed_over))]
    read = {file.relative_to(tree.root).as_posix() for file in files} | _listed(listing, tree)
    problems = [*tree.skipped(read), *(Problem(path, "No table lists it.") for path in left_out)]
    return listing.noting(notes + _label_notes(tree, read), problems)


def _label_notes(tree: Tree, read: Collection[str] = ()) -> list[str]:
    return [file.note for file in unread_label_files(tree, read)]


def _unlisted(listing: Listing, tree: Tree) -> list[str]:
    listed = _listed(listing, tree)
    return [path for path in tree.image_paths() if path not in listed]


def _listed(listing: Listing, tree: Tree) -> set[str]:
    """Return the listing's paths as they start from the tree's root."""
    top, start = (f"{root.as_posix().rstrip('/')}/" for root in (tree.root, listing.root))
    return {(start + path).removeprefix(top) for path in listing.rows["path"]}


def _as_new_domain(listing: Listing, name: str, class_of: ClassOf) -> Listing:
    """Return a table's rows under the known classes: those of the domain `name`, if it has more."""
    rows, notes = listing.rows, []
    domains = sorted(rows["domain"].unique())
    is_own = rows["domain"].map(name_form) == name_form(name)
    if len(domains) > 1 and is_own.any():
        notes.append(f"Only the {is_own.sum():,} rows of the domain {name!r} were read.")
        rows = rows[is_own]
    elif len(domains) > 1:
        notes.append(f"The domains {some(domains)} were read as one. --name picks one of them.")
    known = {label: class_of(label) if label else UNLABELLED for label in rows["label"].unique()}
    strangers = sorted(label for label, found in known.items() if found is None)
    if len(strangers) == len(known):
        if not all(map(is_untagged, strangers)):
            raise CasError(
                f"The labels {some(strangers)} name none of the classes. Translate them with "
                "--class-map, or name another column with --column class=NAME."
            )
        known = dict.fromkeys(known, UNLABELLED)
    elif strangers:
        notes.append(
            f"The labels {some(strangers)} name none of the classes, so they were left out."
        )
    rows = rows.assign(domain=name, label=rows["label"].map(known), split="", group="")
    listing = replace(listing, rows=rows).noting(notes)
    return listing.without(rows["label"].isna(), "Its label is no known class.")


def _new_domain_from_folders(tree: Tree, name: str, class_of: ClassOf) -> Listing:
    """Return the images, each labelled by the innermost folder that is named after a class.

    Without such folders no image has a label, and so it is if more images lie loose beside them.
    """
    sizes = {folder: len(files) for folder, files in tree.images.items()}
    labels = {}
    for folder, place in find_places(sizes).items():
        # A split level may be named like a class: DomainNet has `train`.
        names = place.names if place.split and place.names else folder
        labels[folder] = next(filter(None, map(class_of, reversed(names))), UNLABELLED)
    above = {folder[:n] for folder, label in labels.items() if label for n in range(len(folder))}
    filed = sum(sizes[folder] for folder, label in labels.items() if label)
    loose = sum(sizes[folder] for folder, label in labels.items() if not label and folder in above)
    labelled = filed > loose

    notes = []
    if filed and not labelled:
        notes.append(
            f"{loose:,} of the {loose + filed:,} images lie loose beside the class folders, so "
            "all count as unlabelled."
        )
    strangers = sorted({x[-1] for x, label in labels.items() if x and not label and x not in above})
    if strangers and len(labels) > 1:
        fate = "they were left out" if labelled else "the images count as unlabelled"
        notes.append(
            f"The folders {some(strangers)} name none of the classes, so {fate}. "
            "--class-map translates names."
        )
    records = [
        ("/".join((*folder, file)), name, labels[folder] if labelled else UNLABELLED, "", "")
        for folder, files in tree.images.items()
        for file in files
    ]
    rows = pd.DataFrame(records, columns=LISTING_COLUMNS, dtype=str)
    layout = "One domain, with a folder a class." if labelled else "One domain, without labels."
    listing = Listing(tree.root, rows, layout, tuple(tree.skipped()), tuple(notes))
    if not labelled:
        return listing
    return listing.without(rows["label"] == UNLABELLED, "It lies in no known class's folder.")
