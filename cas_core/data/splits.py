"""Which images train and which validate. A domain's split depends on its own images alone.

Which images a fold trains on, is judged on, and has its circuits measured on.

Each function returns catalog rows with one more column, `y`: the class's index in the fold, or -1
for an image without a label.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cas_core.data.catalog import UNLABELLED, Catalog
from cas_core.data.files import some
from cas_core.errors import CasError
from cas_core.settings.measurements import Fold, ImageSet

VALIDATION_SHARE = 0.2
_SEED = 0x9E3779B97F4A7C15  # odd, so that multiplying by it permutes the ids


def draw_order(ids: pd.Series, seed: int = _SEED) -> pd.Series:
    """A seeded shuffle of ids, so that one draw says nothing about the next."""
    return pd.Series(ids.to_numpy(np.uint64) * np.uint64(seed), index=ids.index)


def settle_splits(images: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Keep the given splits, draw those that are missing, and say what had to change."""
    parts, notes = [], []
    for domain, rows in images.groupby("domain"):
        settled, remarks = _settle(rows)
        parts.append(settled)
        notes += [f"{domain}: {remark}" for remark in remarks]
    return pd.concat(parts), notes


def _settle(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    notes = []
    # A list without a split, such as `all.txt`, yields to those that say train or val.
    placed = rows.loc[rows["split"].isin(["train", "val"]), "id"]
    rows = rows[(rows["split"] != "") | ~rows["id"].isin(placed)]
    rows = rows.assign(split=rows["split"].replace("", "train"))
    if not (rows["split"] == "train").any():
        notes.append("no training images were given, so its images were split afresh.")
        rows = rows.assign(split="train")

    tested = rows["split"] == "test"
    if (overlap := tested & rows["id"].isin(rows.loc[~tested, "id"])).any():
        # A test list that repeats the very files, as PACS's does, needs no examples.
        others = rows.loc[overlap & ~rows["path"].isin(rows.loc[~tested, "path"]), "path"]
        examples = f": {some(others)}" * bool(len(others))
        notes.append(
            f"{overlap.sum():,} test images also train or validate, and count only there{examples}."
        )
    rows = rows[~overlap]
    if (copies := _straddling(rows)).any():
        notes.append(
            f"{copies.sum():,} validation images have copies in training, and train too: "
            f"{some(rows.loc[copies, 'path'])}."
        )
    rows = rows.assign(split=rows["split"].mask(copies, "train")).drop_duplicates(["path", "label"])

    if not (rows["split"] == "val").any():
        drawn = _draw(rows[rows["split"] == "train"]).reindex(rows.index, fill_value=False)
        rows = rows.assign(split=rows["split"].mask(drawn, "val"))
        # A copy may lie in another class, which has its own draw.
        rows = rows.assign(split=rows["split"].mask(_straddling(rows), "train"))
    return rows, notes


def _straddling(rows: pd.DataFrame) -> pd.Series:
    return (rows["split"] == "val") & rows["id"].isin(rows.loc[rows["split"] == "train", "id"])


def _draw(rows: pd.DataFrame) -> pd.Series:
    """A fifth of each class's distinct images: at least one, but never the only one."""
    rank = draw_order(rows["id"]).groupby(rows["label"]).rank(method="dense")
    distinct = rank.groupby(rows["label"]).transform("max")
    return (rank <= (distinct * VALIDATION_SHARE).round().clip(lower=1)) & (distinct > 1)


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


def make_fold(catalog: Catalog, sources: Sequence[str]) -> Fold:
    """The fold over `sources`, with every class that one of them can train."""
    if not sources:
        raise CasError("The data has one domain, so none can be held out. Leave out --target.")
    sources = sorted(sources)
    images = catalog.images
    trainable = images[images["domain"].isin(sources) & (images["split"] == "train")]
    classes = sorted(set(trainable["label"]) - {UNLABELLED})
    if len(classes) < 2:
        raise CasError(
            f"At least two classes are needed, but the source domains ({', '.join(sources)}) "
            f"have training images of {f'only {classes[0]!r}' if classes else 'none'}."
        )
    require_shared_classes(trainable)
    return Fold(
        sources=tuple(sources),
        fingerprints=tuple(catalog.fingerprints[source] for source in sources),
        classes=tuple(classes),
    )


def image_set(fold: Fold, domain: str) -> ImageSet:
    """The images that stand for a domain: a source's validation images, all of any other's."""
    return ImageSet(domain=domain, split="val" if domain in fold.sources else "all")


def rows_of(catalog: Catalog, fold: Fold, images: ImageSet) -> pd.DataFrame:
    """The rows of an image set, less the classes that the fold does not know."""
    every = catalog.images
    rows = every[every["domain"] == images.domain]
    if images.split != "all":
        rows = rows[rows["split"] == images.split]
    if images.split == "train":
        # A copy of a validation image may lie in another source domain.
        validation = every[every["domain"].isin(fold.sources) & (every["split"] == "val")]
        rows = rows[~rows["id"].isin(validation["id"])]
    index = {UNLABELLED: -1} | {name: y for y, name in enumerate(fold.classes)}
    rows = rows[rows["label"].isin(list(index))]
    return rows.assign(y=rows["label"].map(index).astype("int64")).reset_index(drop=True)


def training_rows(catalog: Catalog, fold: Fold) -> pd.DataFrame:
    sets = (ImageSet(domain=source, split="train") for source in fold.sources)
    return pd.concat([rows_of(catalog, fold, images) for images in sets], ignore_index=True)


def validation_rows(catalog: Catalog, fold: Fold) -> pd.DataFrame:
    sets = (image_set(fold, source) for source in fold.sources)
    return pd.concat([rows_of(catalog, fold, images) for images in sets], ignore_index=True)


def candidate_rows(catalog: Catalog, fold: Fold, images: ImageSet) -> pd.DataFrame:
    """The rows that an effect table may draw on, the preferred first.

    A source's validation images are followed by its training images, which top up a small class.
    """
    rows = rows_of(catalog, fold, images)
    if images.split == "val":
        spare = rows_of(catalog, fold, images.replace(split="train"))
        rows = pd.concat([rows, spare], ignore_index=True)
    return rows


def sample_by_class(rows: pd.DataFrame, per_class: int) -> pd.DataFrame:
    """The first distinct images of each class. Ids are hashes, so their order is a fair draw."""
    sample = rows.drop_duplicates(["y", "id"]).groupby("y").head(per_class)
    return sample.sort_values("y", kind="stable")
