"""From what a layout lists to what a study uses: one spelling a name, subsets, caps and notes.

From files to a catalog.

1. A layout lists the images with their domains, classes and any given splits.
2. Names are mapped and unified, and the chosen domains and classes kept.
3. Every image is decoded once, which gives its id and look, or the reason to skip it.
4. Splits are settled, and classes capped.

A catalog whose validation images are those that a user names.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from cas_core.data.catalog import (
    COLUMNS,
    MAX_CLASSES,
    MAX_DOMAINS,
    MAX_IMAGES,
    UNLABELLED,
    Catalog,
    Problem,
    skipped_words,
)
from cas_core.data.classes import ClassMap, read_class_map
from cas_core.data.decoding import Memory, Progress, Usable, judge, windowed
from cas_core.data.files import IMAGE_SUFFIXES, SPLIT_WORDS, Listing, existing, name_form, some
from cas_core.data.images import window_note
from cas_core.data.layouts import list_images, read_new_domain
from cas_core.data.manifests import read_table
from cas_core.data.sheets import read_lines
from cas_core.data.splits import draw_order, require_shared_classes, settle_splits
from cas_core.errors import CasError
from cas_core.settings.measurements import AUTO, DataOptions
from cas_core.settings.names import choose

FEW_IMAGES = 8  # a noise floor needs this many images of a class
_CAP_SEED = 0xD1B54A32D192ED03


ROW_ORDER = ["domain", "label", "id", "split", "path"]
_EVERYTHING = DataOptions()


def map_classes(listing: Listing, renamed: ClassMap) -> Listing:
    if not renamed.classes:
        return listing
    written = listing.rows["label"].unique()
    absent = sorted(renamed.classes.keys() - set(map(name_form, written)))
    if len(absent) == len(renamed.classes):
        raise CasError(
            f"--class-map starts from {some(absent)}, but the data has "
            f"{some(sorted(written), 12)}. Each row holds a name in the data and then its class."
        )
    # The names that it leaves alone join their class too, however they are spelled.
    spelled = {name_form(name): name for name in renamed.classes.values()}
    names = {old: spelled.get(name_form(renamed.name(old)), old) for old in written}
    changes = sorted(f"{old} → {new}" for old, new in names.items() if old != new)
    notes = [f"--class-map renamed {some(changes, 12)}."] * bool(changes)
    notes += [f"--class-map names {some(absent)}, which the data lacks."] * bool(absent)
    rows = _renamed(listing.rows, "label", names)
    return replace(listing, rows=rows, notes=(*listing.notes, *notes))


def unify_names(listing: Listing) -> Listing:
    """Give names that differ only in case, spaces, dashes or underscores one spelling."""
    rows, notes = listing.rows, list(listing.notes)
    for column, what in (("domain", "domain"), ("label", "class")):
        composed = {name: unicodedata.normalize("NFC", name) for name in rows[column].unique()}
        rows = _renamed(rows, column, composed)
        domains = rows.groupby(column)["domain"].nunique().to_dict()
        spellings: dict[str, list[str]] = {}
        # The spelling of most domains wins, and then lower case.
        for name in sorted(domains, key=lambda name: (domains[name], name), reverse=True):
            spellings.setdefault(name_form(name), []).append(name)
        # Classes that every domain keeps apart, such as the letters a and A, are meant so.
        everywhere = rows["domain"].nunique()
        merged = [
            names
            for names in spellings.values()
            if len(names) > 1 and (listing.typed or domains[names[-1]] < max(everywhere, 2))
        ]
        notes += [f"{some(names)} are one {what}, named {names[0]!r}." for names in merged]
        rows = _renamed(rows, column, {name: names[0] for names in merged for name in names})
    return replace(listing, rows=rows, notes=tuple(notes))


def _renamed(rows: pd.DataFrame, column: str, names: dict[str, str]) -> pd.DataFrame:
    if changed := {old: new for old, new in names.items() if old != new}:
        return rows.assign(**{column: rows[column].map(changed).fillna(rows[column])})
    return rows


def select(rows: pd.DataFrame, options: DataOptions) -> pd.DataFrame:
    """The chosen domains and classes, if they lie within the limits."""
    for column, what, typed, limit in (
        ("domain", "domain", options.domains, MAX_DOMAINS),
        ("label", "class", options.classes, MAX_CLASSES),
    ):
        if typed:
            known = sorted(rows[column].unique())
            chosen = [choose(what, name, known) for name in typed]
            rows = rows[rows[column].isin(chosen)]
        if (count := rows[column].nunique()) > limit:
            raise CasError(
                f"The data has {count:,} {what} names, and the limit is {limit:,}. "
                f"Choose some with --{what}, or check --layout."
            )
    if len(rows) > MAX_IMAGES:
        raise CasError(f"The data lists {len(rows):,} images, and the limit is {MAX_IMAGES:,}.")
    return rows


def cap(images: pd.DataFrame, most: int) -> pd.DataFrame:
    """At most so many images of each class in each domain, with the splits in proportion."""
    images = images.assign(order=draw_order(images["id"], _CAP_SEED)).sort_values(["order", "path"])
    within = images.groupby(["domain", "label", "split"])
    position = within.cumcount() / within["id"].transform("size")
    # Every split's first image is at 0, and a cap of one must keep the training image.
    urgency = images["split"].map({"train": 0, "val": 1, "test": 2})
    ranked = images.assign(position=position, urgency=urgency).sort_values(["position", "urgency"])
    return ranked.groupby(["domain", "label"]).head(most)


def require_two(rows: pd.DataFrame, layout: str) -> None:
    names = sorted(rows["label"].unique())
    if len(names) < 2:
        found = f"only {names[0]!r}" if names else "none"
        raise CasError(f"At least two classes are needed, but the data has {found}. {layout}")


def coverage_notes(images: pd.DataFrame, classes: list[str]) -> list[str]:
    """What each domain lacks or repeats."""
    notes = []
    spread = images.groupby("label")["domain"].nunique()
    lone = images[images["label"].isin(spread.index[spread == 1])]
    if lone["domain"].nunique() > 1:
        notes.append(
            f"Only one domain has each of {some(sorted(lone['label'].unique()), 12)}. If some are "
            "one class, join them with --class-map."
        )
    for domain, rows in images.groupby("domain"):
        counts = rows.groupby("label")["id"].nunique()
        if list(counts.index) == [UNLABELLED]:
            continue
        counts = counts.reindex(classes, fill_value=0)
        if absent := list(counts.index[counts == 0]):
            notes.append(f"{domain}: no images of {some(absent, 12)}.")
        if few := list(counts.index[counts.between(1, FEW_IMAGES - 1)]):
            notes.append(
                f"{domain}: fewer than {FEW_IMAGES} images of {some(few, 12)}, "
                "too few for a noise floor."
            )
        trained = rows.loc[rows["split"] == "train", "label"].unique()
        if untrained := list(counts.index[counts > 0].difference(trained)):
            notes.append(f"{domain}: no training images of {some(untrained, 12)}.")
        distinct = rows.drop_duplicates(["id", "label"])
        if disputed := list(distinct.loc[distinct["id"].duplicated(keep=False), "path"]):
            notes.append(f"{domain}: the same image lies in several classes: {some(disputed)}.")
    return notes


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
    """Catalog a data set of at least two classes, in any layout."""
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


def with_validation(scanned: Scanned, places: Sequence[Path]) -> tuple[Catalog, set[str]]:
    """The catalog split anew, and the domains whose validation images are all named ones.

    A place is a folder of the data set, or a text file of paths, with or without labels.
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
    rows = settled.sort_values(ROW_ORDER, ignore_index=True)
    resplit = replace(catalog, images=rows, notes=tuple(dict.fromkeys((*catalog.notes, *notes))))
    return resplit, set(images.loc[named, "domain"]) - set(unnamed["domain"])


def _in_folder(scanned: Scanned, folder: Path) -> pd.Series:
    paths = f"{scanned.root.resolve().as_posix()}/" + scanned.catalog.images["path"]
    return paths.str.startswith(f"{folder.resolve().as_posix()}/")


def _in_list(scanned: Scanned, file: Path) -> pd.Series:
    """A listed path may start above the data's root, or below it while it stays unambiguous."""
    paths = scanned.catalog.images["path"].str.normalize("NFC").str.casefold()
    whole = set(paths)
    ending: dict[str, list[str]] = {}
    for path in whole:
        for tail in _tails(path):
            ending.setdefault(tail, []).append(path)
    named = set()
    for written in _listed(file):
        path = re.sub(r"[\\/]+", "/", normalize("NFC", written)).removeprefix("./").casefold()
        matches = [tail for tail in _tails(path) if tail in whole][:1] or ending.get(path, [])
        if len(matches) > 1:
            first, second = sorted(matches)[:2]
            raise CasError(f"{file.name}: {written!r} may be {first} or {second}. Add its folders.")
        named.update(matches)
    return paths.isin(named)


def _listed(file: Path) -> list[str]:
    if (table := read_table(file, {})) and "path" in table.columns:
        rows = table.reading.rows
        splits = rows["split"].mask(rows["split"] == "", rows["label"].str.lower().map(SPLIT_WORDS))
        return list(rows.loc[splits.fillna("val") == "val", "path"])
    lines = (line.strip().strip("\"',;| \t") for line in read_lines(file))
    return [line for line in lines if line.lower().endswith(IMAGE_SUFFIXES)]


def _tails(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
