"""Which layout a file or folder is. Files that describe the images outrank bare folders."""

from dataclasses import replace
from pathlib import Path

from cas_core.data.layouts.folders import read_folders
from cas_core.data.layouts.listing import Listing, some
from cas_core.data.layouts.parquet import holds_images, read_parquet
from cas_core.data.layouts.tables import read_tables
from cas_core.data.layouts.text import TABLE_SUFFIXES, Table, read_table
from cas_core.data.layouts.tree import Tree, walk
from cas_core.errors import CasError
from cas_core.spec.dataset import DataOptions
from cas_core.spec.names import choose

LAYOUTS = ("folders", "lists", "manifest", "parquet")
_MOST_TABLES = 1_000  # more text files than this are captions or boxes, not lists
_LEAST_COVERAGE = 0.9  # DomainNet's lists leave out 2 % of its files


def list_images(location: Path, options: DataOptions) -> Listing:
    layout = options.layout
    pattern = layout if layout and ("/" in layout or "\\" in layout) else None
    kind = "folders" if pattern else layout and choose("layout", layout, LAYOUTS)
    if not location.is_dir():
        return _read_file(location, options)
    tree = walk(location)
    if kind == "folders":
        return read_folders(tree, pattern)

    # Beside image files, a parquet file may hold only their metadata.
    parquet = [file for file in tree.files(".parquet") if not tree.images or holds_images(file)]
    tables = _tables(tree) if kind != "parquet" else []
    found: dict[str, Path] = {table.kind: table.file for table in tables}
    if parquet:
        found["parquet"] = parquet[0]
    if kind and kind not in found:
        raise CasError(f"--layout {kind} does not fit: {location} holds no such files.")
    if not found:
        return read_folders(tree)
    if not kind and len(found) > 1:
        raise CasError(
            f"{location} holds {some(file.name for file in found.values())}. "
            f"Say which to read with --layout {' or --layout '.join(found)}."
        )
    chosen = kind or next(iter(found))
    if chosen == "parquet":
        listing = read_parquet(location, parquet)
    else:
        listing = read_tables([table for table in tables if table.kind == chosen], options.images)
    return _with_coverage(listing, tree, undecided=None if kind else chosen)


def _read_file(file: Path, options: DataOptions) -> Listing:
    if file.suffix.lower() == ".parquet":
        return read_parquet(file.parent, [file])
    if file.suffix.lower() not in (*TABLE_SUFFIXES, ""):
        raise CasError(
            f"{file.name} is not a folder, list, manifest or parquet file. "
            "Unpack an archive, and save a spreadsheet as CSV."
        )
    if not (table := read_table(file)):
        raise CasError(
            f"{file.name} has neither a header with the columns path, domain and class, "
            "nor lines of a path and a label."
        )
    return read_tables([table], options.images)


def _tables(tree: Tree) -> list[Table]:
    files = [file for file in tree.files(*TABLE_SUFFIXES) if file.is_file()]
    tables = map(read_table, files if len(files) <= _MOST_TABLES else [])
    return [table for table in tables if table]


def _with_coverage(listing: Listing, tree: Tree, undecided: str | None) -> Listing:
    """Tables that leave out many of the folder's images may not be what the user means."""
    present = sum(map(len, tree.images.values()))
    listed = listing.rows["path"].nunique()
    if listed >= present:
        return listing
    if undecided and listed < _LEAST_COVERAGE * present:
        raise CasError(
            f"{tree.root} holds {present:,} images, but its tables list only {listed:,}. "
            f"Say --layout {undecided} to use those, or --layout folders to use all."
        )
    note = f"{present - listed:,} images are not listed, and were left out."
    return replace(listing, notes=(*listing.notes, note))
