"""Which images a fold trains on, is judged on, and has its circuits measured on.

Each function returns catalog rows with one more column, `y`: the class's index in the fold, or -1
for an image without a label.
"""

from collections.abc import Sequence

import pandas as pd

from cas_core.data.catalog import UNLABELLED, Catalog
from cas_core.data.selection import require_shared_classes
from cas_core.errors import CasError
from cas_core.spec.dataset import Fold
from cas_core.spec.measure import ImageSet


def make_fold(catalog: Catalog, sources: Sequence[str]) -> Fold:
    """The fold over `sources`, with every class that one of them can train."""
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
