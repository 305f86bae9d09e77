"""A catalog whose validation images are those that a user names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from cas_core.data.catalog import Catalog
from cas_core.data.layouts.listing import SPLIT_WORDS
from cas_core.data.layouts.table import read_table
from cas_core.data.layouts.text import read_lines
from cas_core.data.layouts.tree import IMAGE_SUFFIXES
from cas_core.data.scan import ROW_ORDER, Scanned
from cas_core.data.splits import settle_splits
from cas_core.errors import CasError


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
