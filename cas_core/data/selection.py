"""From what a layout lists to what a study uses: one spelling a name, subsets, caps and notes."""

import unicodedata

import pandas as pd

from cas_core.data.catalog import UNLABELLED
from cas_core.data.layouts.listing import some
from cas_core.data.limits import MAX_CLASSES, MAX_DOMAINS, MAX_IMAGES
from cas_core.data.splits import draw_order
from cas_core.errors import CasError
from cas_core.spec.dataset import DataOptions
from cas_core.spec.names import choose, normalise

FEW_IMAGES = 8  # a noise floor needs this many images of a class
_CAP_SEED = 0xD1B54A32D192ED03


def name_form(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return normalise(unicodedata.normalize("NFC", name)) or name


def unify_names(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Give names that differ only in case, spaces, dashes or underscores one spelling."""
    notes = []
    for column, what in (("domain", "domain"), ("label", "class")):
        spellings: dict[str, list[str]] = {}
        for name in sorted(rows[column].unique(), reverse=True):
            spellings.setdefault(name_form(name), []).append(name)
        merged = [names for names in spellings.values() if len(names) > 1]
        notes += [f"{some(names)} are one {what}, named {names[0]!r}." for names in merged]
        if merged:
            chosen = {name: names[0] for names in spellings.values() for name in names}
            rows = rows.assign(**{column: rows[column].map(chosen)})
    return rows, notes


def select(rows: pd.DataFrame, options: DataOptions) -> pd.DataFrame:
    """The chosen domains and classes, if they lie within the limits."""
    for column, what, typed, limit in (
        ("domain", "domain", options.domains, MAX_DOMAINS),
        ("label", "class", options.classes, MAX_CLASSES),
    ):
        if typed:
            known = sorted(set(rows[column].unique()) - {UNLABELLED})
            chosen = [choose(what, name, known) for name in typed]
            rows = rows[rows[column].isin([*chosen, UNLABELLED])]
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
    ranked = images.assign(
        position=position, rank=images["split"].map({"train": 0, "val": 1, "test": 2})
    ).sort_values(["position", "rank"])
    return (
        ranked.groupby(["domain", "label"]).head(most).drop(columns=["order", "position", "rank"])
    )


def require_two(rows: pd.DataFrame) -> None:
    for column, what in (("domain", "domains"), ("label", "classes")):
        names = sorted(set(rows[column].unique()) - {UNLABELLED})
        if len(names) < 2:
            found = f"only {names[0]!r}" if names else "none"
            raise CasError(f"At least two {what} are needed, but the data has {found}.")


def coverage_notes(images: pd.DataFrame, classes: list[str]) -> list[str]:
    """What each domain lacks or repeats."""
    notes = []
    for domain, rows in images.groupby("domain"):
        counts = rows.groupby("label")["id"].nunique()
        if list(counts.index) == [UNLABELLED]:
            notes.append(f"{domain}: its images have no labels.")
            continue
        counts = counts.reindex(classes, fill_value=0)
        if absent := list(counts.index[counts == 0]):
            notes.append(f"{domain}: no images of {some(absent, 12)}.")
        if few := list(counts.index[counts.between(1, FEW_IMAGES - 1)]):
            notes.append(
                f"{domain}: fewer than {FEW_IMAGES} images of {some(few, 12)}, "
                "too few for a noise floor."
            )
        distinct = rows.drop_duplicates(["id", "label"])
        if disputed := list(distinct.loc[distinct["id"].duplicated(keep=False), "path"]):
            notes.append(f"{domain}: the same image lies in several classes: {some(disputed)}.")
    return notes
