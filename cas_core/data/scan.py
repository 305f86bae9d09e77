"""From files to a catalog.

1. A layout lists the images with their domains, classes, and any splits and groups.
2. Names are mapped and unified, and the chosen domains and classes are kept.
3. Every image is decoded once, which gives its id, or the reason to skip it.
4. Splits are settled, and classes are capped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cas_core.data.catalog import (
    COLUMNS,
    MAX_CLASSES,
    MAX_DOMAINS,
    MAX_IMAGES,
    NO_GROUP,
    UNLABELLED,
    Catalog,
    Listing,
    Problem,
    with_skipped,
)
from cas_core.data.classes import (
    drop_disputed,
    drop_non_classes,
    map_classes,
    read_class_map,
    unify_names,
)
from cas_core.data.decoding import Memory, ScanProgress, Usable, decode_all, image_id, windowed_id
from cas_core.data.files import existing
from cas_core.data.formats import is_image_name
from cas_core.data.images import window_note
from cas_core.data.layouts import list_images, list_new_domain
from cas_core.data.names import SPLIT_WORDS, name_form, some
from cas_core.data.paths import PathIndex
from cas_core.data.sheets import read_lines
from cas_core.data.splits import cap_classes, require_shared_classes, settle_splits
from cas_core.data.tables import read_table
from cas_core.errors import CasError
from cas_core.settings.measurements import AUTO, FEWEST_FOR_NOISE, FULL, DataOptions
from cas_core.settings.names import choose

_ROW_ORDER = ["domain", "label", "id", "split", "path"]
_EVERYTHING = DataOptions()


@dataclass(frozen=True)
class Scanned:
    """A catalog, and the folder that its paths start from."""

    catalog: Catalog
    root: Path


def scan(
    location: Path,
    options: DataOptions = _EVERYTHING,
    memory: Memory | None = None,
    progress: ScanProgress | None = None,
) -> Scanned:
    """Return the catalog of a data set of at least two classes, in any layout."""
    renamed = read_class_map(options.class_map)
    listing = unify_names(map_classes(list_images(existing(location), options), renamed))
    listing = replace(listing, rows=_chosen(listing.rows, options))
    if not options.classes:
        listing = drop_non_classes(listing, vouched=set(renamed.classes.values()))
    listing = drop_disputed(listing)
    _require_within_limits(listing.rows)
    _require_two_classes(listing)
    require_shared_classes(listing.rows)
    classes = sorted(listing.rows["label"].unique())
    listing = _decoded(listing, memory, progress)
    _require_two_classes(listing)
    if options.max_per_class:
        listing = replace(listing, rows=cap_classes(listing.rows, options.max_per_class))
    return _catalogued(listing, classes, options.window or AUTO)


def scan_new_domain(
    location: Path,
    name: str,
    classes: Sequence[str],
    memory: Memory | None = None,
    progress: ScanProgress | None = None,
    options: DataOptions = _EVERYTHING,
) -> Scanned:
    """Return the catalog of one more domain: loose images, a folder a class, or a table."""
    renamed = read_class_map(options.class_map)
    listing = drop_disputed(list_new_domain(existing(location), name, classes, options, renamed))
    return _catalogued(_decoded(listing, memory, progress), sorted(classes), options.window or AUTO)


def with_validation(scanned: Scanned, places: Sequence[Path]) -> tuple[Catalog, set[str]]:
    """Return the catalog split anew, and the domains whose validation images are all named ones.

    Each place names validation images: a folder of the data set, or a text file of paths.
    """
    catalog, images = scanned.catalog, scanned.catalog.images
    named = pd.Series(False, images.index)
    for place in places:
        found = _in_folder(scanned, place) if place.is_dir() else _in_list(scanned, place)
        if not found.any():
            raise CasError(f"{place} names none of the data set's images as validation images.")
        named |= found
    touched = images["domain"].isin(images.loc[named, "domain"])
    splits = images["split"].mask(touched & (images["split"] == "val"), "train").mask(named, "val")
    settled, notes = settle_splits(images.assign(split=splits))
    unnamed = settled[(settled["split"] == "val") & ~named.loc[settled.index]]
    notes.append(f"{named.sum():,} images were named as an added model's validation images.")
    rows = settled.sort_values(_ROW_ORDER, ignore_index=True)
    resplit = replace(catalog, images=rows, notes=tuple(dict.fromkeys((*catalog.notes, *notes))))
    return resplit, set(images.loc[named, "domain"]) - set(unnamed["domain"])


def _chosen(rows: pd.DataFrame, options: DataOptions) -> pd.DataFrame:
    for column, what, typed in (
        ("domain", "domain", options.domains),
        ("label", "class", options.classes),
    ):
        if typed:
            known = sorted(rows[column].unique())
            rows = rows[rows[column].isin([choose(what, name, known) for name in typed])]
    return rows


def _require_within_limits(rows: pd.DataFrame) -> None:
    for column, what, limit in (("domain", "domain", MAX_DOMAINS), ("label", "class", MAX_CLASSES)):
        count = rows[column].nunique()
        if count > limit:
            raise CasError(
                f"The data has {count:,} {what} names, and the limit is {limit:,}. "
                f"Choose some with --{what}, or check --layout."
            )
    if len(rows) > MAX_IMAGES:
        raise CasError(f"The data lists {len(rows):,} images, and the limit is {MAX_IMAGES:,}.")


def _require_two_classes(listing: Listing) -> None:
    names = sorted(listing.rows["label"].unique())
    if len(names) < 2:
        found = f"only {names[0]!r}" if names else "none"
        message = f"At least two classes are needed, but the data has {found}."
        causes = " ".join([message, listing.layout, *listing.notes])
        raise CasError(with_skipped(causes, listing.problems))


def _decoded(listing: Listing, memory: Memory | None, progress: ScanProgress | None) -> Listing:
    """Return the listing less its unusable images, with their ids and settled splits."""
    results = decode_all(listing.root, listing.rows["path"].tolist(), memory, progress)
    skipped = [Problem(path, why) for path, why in results.items() if isinstance(why, str)]
    rows = listing.rows[~listing.rows["path"].isin([problem.path for problem in skipped])]
    if rows.empty:
        message = f"No image in {listing.root} is usable."
        raise CasError(with_skipped(message, skipped or listing.problems))
    decoded = pd.DataFrame([results[path] for path in rows["path"]], columns=Usable._fields)
    rows = pd.concat([rows.reset_index(drop=True), decoded], axis=1)
    # Only a hash of a patient's name is kept, as a study may be shared.
    names = rows.pop("group")
    if (names != "").any():
        groups = {x: image_id(name_form(x).encode()) if x else NO_GROUP for x in names.unique()}
        rows["group"] = names.map(groups).astype("int64")
    lost = sorted(set(listing.rows["domain"].unique()) - set(rows["domain"].unique()))
    rows, notes = settle_splits(rows)
    notes += [f"{domain}: left out, as none of its images is usable." for domain in lost]
    return replace(listing, rows=rows).noting(notes, skipped)


def _catalogued(listing: Listing, classes: list[str], window: str) -> Scanned:
    rows, notes = listing.rows, list(dict.fromkeys(listing.notes))
    if rows["deep"].any():
        # Only now, so that the splits are the same under every window.
        pairs = zip(rows["id"].tolist(), rows["deep"], strict=True)
        rows = rows.assign(id=[windowed_id(x, window) if is_deep else x for x, is_deep in pairs])
        notes.append(window_note(int(rows["deep"].sum()), window))
    elif window not in (AUTO, FULL):
        notes.append(f"No image has more than 8 bits, so the window {window} changes none.")
    images = rows.filter([*COLUMNS, "group"]).sort_values(_ROW_ORDER, ignore_index=True)
    problems = tuple(sorted(listing.problems, key=lambda problem: problem.path))
    notes += _coverage_notes(images, classes)
    hashes = rows.drop_duplicates("id").set_index("id")["look"]
    catalog = Catalog(images, listing.layout, problems, tuple(notes), window, hashes)
    return Scanned(catalog, listing.root)


def _coverage_notes(images: pd.DataFrame, classes: list[str]) -> list[str]:
    """Return notes on the classes that each domain lacks, and on images with several labels."""
    notes = []
    spread = images.groupby("label")["domain"].nunique()
    lone = images[images["label"].isin(spread.index[spread == 1])]
    if lone["domain"].nunique() > 1:
        notes.append(
            f"Only one domain has each of {some(sorted(lone['label'].unique()), 12)}. If some are "
            "one class, join them with --class-map."
        )
    for domain, rows in images[images["label"] != UNLABELLED].groupby("domain"):
        counts = rows.groupby("label")["id"].nunique().reindex(classes, fill_value=0)
        trained = rows.loc[rows["split"] == "train", "label"].unique()
        distinct = rows.drop_duplicates(["id", "label"])
        absent = counts.index[counts == 0]
        few = counts.index[counts.between(1, FEWEST_FOR_NOISE - 1)]
        untrained = counts.index[counts > 0].difference(trained)
        if len(absent):
            notes.append(f"{domain}: no images of {some(absent, 12)}.")
        if len(few):
            notes.append(
                f"{domain}: fewer than {FEWEST_FOR_NOISE} images of {some(few, 12)}, "
                "too few for a noise floor."
            )
        if len(untrained):
            notes.append(f"{domain}: no training images of {some(untrained, 12)}.")
        disputed = distinct.loc[distinct["id"].duplicated(keep=False), "path"]
        if len(disputed):
            notes.append(f"{domain}: the same image lies in several classes: {some(disputed)}.")
    return notes


def _in_folder(scanned: Scanned, folder: Path) -> pd.Series:
    paths = f"{scanned.root.resolve().as_posix()}/" + scanned.catalog.images["path"]
    return paths.str.startswith(f"{folder.resolve().as_posix()}/")


def _in_list(scanned: Scanned, file: Path) -> pd.Series:
    """Return which images a file names. Its paths may start above the data's root, or below it."""
    paths = scanned.catalog.images["path"]
    index, named = PathIndex(paths), set()
    for written in _validation_paths(file):
        match = index.match(written)
        # A path from a domain that is left out must not make a training image validate.
        if not match.whole:
            continue
        if len(match.paths) > 1:
            first, second = sorted(match.paths)[:2]
            raise CasError(f"{file.name}: {written!r} may be {first} or {second}. Add its folders.")
        named.update(match.paths)
    return paths.isin(named)


def _validation_paths(file: Path) -> list[str]:
    """Return the paths in a file, less those that it gives another split."""
    table = read_table(file, {})
    if table and "path" in table.columns:
        rows = table.content.rows
        splits = rows["split"].mask(rows["split"] == "", rows["label"].str.lower().map(SPLIT_WORDS))
        return list(rows.loc[splits.fillna("val") == "val", "path"])
    lines = (line.strip().strip("\"',;| \t") for line in read_lines(file))
    return list(filter(is_image_name, lines))
