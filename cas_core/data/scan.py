"""From files to a catalog.

1. A layout lists the images with their domains, classes and any given splits.
2. Names are mapped and unified, and the chosen domains and classes kept.
3. Every image is decoded once, which gives its id and look, or the reason to skip it.
4. Splits are settled, and classes capped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cas_core.data.catalog import COLUMNS, Catalog, Problem, skipped_words
from cas_core.data.class_map import read_class_map
from cas_core.data.depth import window_note
from cas_core.data.layouts.listing import Listing
from cas_core.data.layouts.new_domain import read_new_domain
from cas_core.data.layouts.recognise import list_images
from cas_core.data.locate import existing, locate
from cas_core.data.selection import (
    cap,
    coverage_notes,
    map_classes,
    require_shared_classes,
    require_two,
    select,
    unify_names,
)
from cas_core.data.splits import settle_splits
from cas_core.data.verdicts import Memory, Progress, Usable, judge, windowed
from cas_core.errors import CasError
from cas_core.spec.dataset import AUTO, DataOptions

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
    renamed = read_class_map(options.class_map)
    listing = unify_names(map_classes(list_images(existing(location), options), renamed))
    listing = replace(listing, rows=select(listing.rows, options))
    require_two(listing.rows, listing.layout + skipped_words(listing.problems))
    require_shared_classes(listing.rows)
    classes = sorted(listing.rows["label"].unique())
    listing = _decoded(listing, memory, progress)
    require_two(listing.rows, skipped_words(listing.problems).strip())
    if options.max_per_class:
        listing = replace(listing, rows=cap(listing.rows, options.max_per_class))
    return _catalogued(listing, classes, options.window or AUTO)


def scan_new_domain(
    location: Path,
    name: str,
    classes: Sequence[str],
    memory: Memory | None = None,
    progress: Progress | None = None,
    options: DataOptions = _EVERYTHING,
) -> Scanned:
    """Catalog one more domain: loose images, folders named after `classes`, or a table."""
    renamed = read_class_map(options.class_map)
    listing = read_new_domain(existing(location), name, classes, options, renamed)
    return _catalogued(_decoded(listing, memory, progress), sorted(classes), options.window or AUTO)


def _decoded(listing: Listing, memory: Memory | None, progress: Progress | None) -> Listing:
    """The listing less its unusable images, with their verdicts and settled splits."""
    verdicts = judge(listing.root, listing.rows["path"].tolist(), memory, progress)
    skipped = [Problem(path, why) for path, why in verdicts.items() if isinstance(why, str)]
    rows = listing.rows[~listing.rows["path"].isin([problem.path for problem in skipped])]
    if rows.empty:
        problems = skipped or listing.problems
        raise CasError(f"No image in {listing.root} is usable.{skipped_words(problems)}")
    found = pd.DataFrame([verdicts[path] for path in rows["path"]], columns=Usable._fields)
    rows = pd.concat([rows.reset_index(drop=True), found], axis=1)
    lost = sorted(set(listing.rows["domain"].unique()) - set(rows["domain"].unique()))
    rows, notes = settle_splits(rows)
    notes += [f"{domain}: left out, as none of its images is usable." for domain in lost]
    return replace(
        listing, rows=rows, problems=(*listing.problems, *skipped), notes=(*listing.notes, *notes)
    )


def _catalogued(listing: Listing, classes: list[str], window: str) -> Scanned:
    rows, notes = listing.rows, list(listing.notes)
    if deep := int(rows["deep"].sum()):
        # Only now, so that the splits are the same under every window.
        pairs = zip(rows["id"].tolist(), rows["deep"], strict=True)
        rows = rows.assign(id=[windowed(i, window) if is_deep else i for i, is_deep in pairs])
        notes.append(window_note(deep, window))
    images = rows[list(COLUMNS)].sort_values(ROW_ORDER, ignore_index=True)
    problems = tuple(sorted(listing.problems, key=lambda problem: problem.path))
    notes += coverage_notes(images, classes)
    looks = rows.drop_duplicates("id").set_index("id")["look"]
    catalog = Catalog(images, listing.layout, problems, tuple(notes), window, looks)
    return Scanned(catalog, listing.root)
