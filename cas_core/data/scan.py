"""From files to a catalog.

1. A layout lists the images with their domains, classes and any given splits.
2. Names are unified, and the chosen domains and classes kept.
3. Every image is decoded once, which gives its id or the reason to skip it.
4. Splits are settled, and classes capped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cas_core.data.catalog import COLUMNS, Catalog, Problem
from cas_core.data.layouts.listing import Listing
from cas_core.data.layouts.new_domain import read_new_domain
from cas_core.data.layouts.recognise import list_images
from cas_core.data.layouts.tree import walk
from cas_core.data.locate import locate
from cas_core.data.selection import cap, coverage_notes, require_two, select, unify_names
from cas_core.data.splits import settle_splits
from cas_core.data.verdicts import Memory, Progress, judge
from cas_core.errors import CasError
from cas_core.spec.dataset import DataOptions

__all__ = ["ROW_ORDER", "Memory", "Scanned", "locate", "scan", "scan_new_domain"]

ROW_ORDER = ["domain", "label", "id", "split", "path"]
_EVERYTHING = DataOptions()


@dataclass(frozen=True)
class Scanned:
    catalog: Catalog
    root: Path  # the folder that the catalog's paths are relative to


def scan(
    location: Path,
    options: DataOptions = _EVERYTHING,
    memory: Memory | None = None,
    progress: Progress | None = None,
) -> Scanned:
    """Catalog a data set of at least two domains and two classes, in any layout."""
    listing = unify_names(list_images(_existing(location), options))
    listing = replace(listing, rows=select(listing.rows, options))
    require_two(listing.rows, listing.layout)
    classes = sorted(listing.rows["label"].unique())
    listing = _decoded(listing, memory, progress)
    require_two(listing.rows, f"{len(listing.problems):,} files were unusable.")
    if options.max_per_class:
        listing = replace(listing, rows=cap(listing.rows, options.max_per_class))
    return _catalogued(listing, classes)


def scan_new_domain(
    folder: Path,
    name: str,
    classes: Sequence[str],
    memory: Memory | None = None,
    progress: Progress | None = None,
) -> Scanned:
    """Catalog one more domain: loose images without labels, or folders named after `classes`."""
    folder = _existing(folder)
    if not folder.is_dir():
        raise CasError(f"{folder} is a file, but a new domain is a folder of images.")
    listing = read_new_domain(walk(folder), name, classes)
    return _catalogued(_decoded(listing, memory, progress), sorted(classes))


def _existing(location: Path) -> Path:
    """The absolute path. A file keeps its name, since the hub's cache links to nameless blobs."""
    location = Path(location)
    if not location.exists():
        raise CasError(f"There is no folder or file {str(location)!r}.")
    return location.resolve() if location.is_dir() else location.parent.resolve() / location.name


def _decoded(listing: Listing, memory: Memory | None, progress: Progress | None) -> Listing:
    """The listing less its unusable images, with ids and settled splits."""
    paths = listing.rows["path"].tolist()
    verdicts = judge(listing.root, paths, memory, progress)
    skipped = [Problem(path, why) for path, why in verdicts.items() if isinstance(why, str)]
    ids = [-1 if isinstance(verdicts[path], str) else verdicts[path] for path in paths]
    rows = listing.rows.reset_index(drop=True).assign(id=pd.Series(ids, dtype="int64"))
    rows = rows[rows["id"] >= 0]
    if rows.empty:
        raise CasError(
            f"No image in {listing.root} is usable. {skipped[0].path!r}: {skipped[0].reason}"
        )
    lost = sorted(set(listing.rows["domain"].unique()) - set(rows["domain"].unique()))
    rows, notes = settle_splits(rows)
    notes += [f"{domain}: left out, as none of its images is usable." for domain in lost]
    return replace(
        listing, rows=rows, problems=(*listing.problems, *skipped), notes=(*listing.notes, *notes)
    )


def _catalogued(listing: Listing, classes: list[str]) -> Scanned:
    images = listing.rows[list(COLUMNS)].sort_values(ROW_ORDER, ignore_index=True)
    problems = tuple(sorted(listing.problems, key=lambda problem: problem.path))
    notes = (*listing.notes, *coverage_notes(images, classes))
    return Scanned(Catalog(images, listing.layout, problems, notes), listing.root)
