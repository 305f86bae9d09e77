"""From what a layout lists to what a study uses: one spelling a name, subsets, caps and notes."""

import unicodedata
from dataclasses import replace

import pandas as pd

from cas_core.data.catalog import UNLABELLED
from cas_core.data.class_map import ClassMap
from cas_core.data.layouts.listing import Listing, name_form, some
from cas_core.data.limits import MAX_CLASSES, MAX_DOMAINS, MAX_IMAGES
from cas_core.data.splits import draw_order
from cas_core.errors import CasError
from cas_core.spec.dataset import DataOptions
from cas_core.spec.names import choose

FEW_IMAGES = 8  # a noise floor needs this many images of a class
_CAP_SEED = 0xD1B54A32D192ED03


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
    for column, what in (("domain", "domains"), ("label", "classes")):
        names = sorted(rows[column].unique())
        if len(names) < 2:
            found = f"only {names[0]!r}" if names else "none"
            raise CasError(f"At least two {what} are needed, but the data has {found}. {layout}")


def require_shared_classes(rows: pd.DataFrame) -> None:
    """Refuse domains that no class joins: a model would learn the domain in place of the class."""
    classes = {
        name: set(labels) for name, labels in rows.groupby("domain")["label"].unique().items()
    }
    joined = [next(iter(classes))]
    for domain in joined:  # grows as it goes
        joined += [d for d in classes if d not in joined and classes[d] & classes[domain]]
    if apart := [domain for domain in classes if domain not in joined]:
        first, other = joined[0], apart[0]
        raise CasError(
            f"The domains {first!r} and {other!r} share no class name: one has "
            f"{some(sorted(classes[first]))}, and the other {some(sorted(classes[other]))}. "
            "Join the names with --class-map FILE, whose rows are like auto,car, or leave a "
            "domain out with --domain."
        )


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
