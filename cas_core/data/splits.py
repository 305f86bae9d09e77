"""Which images train and which validate, and which of them a fold uses for what.

Given splits are kept. In a domain without validation images, a fifth of each class is drawn by the
images' ids, so a domain's split depends on its own images alone. Copies of a file, and the images
of one group, stay on one side.

The functions that take a fold return catalog rows with one more column, `y`: the class's index in
the fold, or -1 for an image without a label.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cas_core.data.catalog import NO_GROUP, UNLABELLED, Catalog
from cas_core.data.names import some
from cas_core.errors import CasError
from cas_core.settings.measurements import Fold, ImageSet

VALIDATION_SHARE = 0.2
# Each is odd, so that multiplying by it permutes the ids. One draw says nothing about the other.
_SPLIT_SEED = 0x9E3779B97F4A7C15
_CAP_SEED = 0xD1B54A32D192ED03


def settle_splits(images: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the images with every split given or drawn, and notes on what had to change."""
    parts, notes = [], []
    for domain, rows in images.groupby("domain"):
        rows, remarks = _given_splits(rows)
        if not (rows["split"] == "val").any():
            rows = _with_drawn_validation(rows)
        parts.append(rows)
        notes += [f"{domain}: {remark}" for remark in remarks + _group_remarks(rows)]
    if "group" in images:
        spread = images[images["group"] != NO_GROUP].groupby("group")["domain"].nunique()
        if (spread > 1).any():
            notes.append(
                f"{(spread > 1).sum():,} of the groups lie in several domains. A group that "
                "validates in one source trains in no other, but one that a held-out domain "
                "shares may flatter its accuracy."
            )
    return pd.concat(parts), notes


def _given_splits(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return a domain's rows with each file in one split, and what had to change for that."""
    notes = []
    # A list without a split, such as `all.txt`, yields to those that say train or val.
    placed = rows.loc[rows["split"].isin(["train", "val"]), "id"]
    rows = rows[(rows["split"] != "") | ~rows["id"].isin(placed)]
    rows = rows.assign(split=rows["split"].replace("", "train"))
    if not (rows["split"] == "train").any():
        notes.append("no training images were given, so its images were split afresh.")
        rows = rows.assign(split="train")

    tested = rows["split"] == "test"
    overlap = tested & rows["id"].isin(rows.loc[~tested, "id"])
    if overlap.any():
        # A test list that repeats the very files, as PACS's does, needs no examples.
        others = rows.loc[overlap & ~rows["path"].isin(rows.loc[~tested, "path"]), "path"]
        examples = f": {some(others)}" if len(others) else ""
        notes.append(
            f"{overlap.sum():,} test images also train or validate, and count only there{examples}."
        )
    rows = rows[~overlap]
    copies = _also_trained(rows, "id")
    if copies.any():
        notes.append(
            f"{copies.sum():,} validation images have copies in training, and train too: "
            f"{some(rows.loc[copies, 'path'])}."
        )
    rows = rows.assign(split=rows["split"].mask(copies, "train"))
    return rows.drop_duplicates(["path", "label"]), notes


def _with_drawn_validation(rows: pd.DataFrame) -> pd.DataFrame:
    training = rows[rows["split"] == "train"]
    is_grouped = "group" in rows and (training["group"] != NO_GROUP).any()
    drawn = _draw_groups(training) if is_grouped else _draw_images(training)
    rows = rows.assign(split=rows["split"].mask(drawn.reindex(rows.index, fill_value=False), "val"))
    # A copy may lie in another class or group, which has its own draw. It takes its group along.
    while True:
        parted = _also_trained(rows, "id")
        if is_grouped:
            parted |= _also_trained(rows, "group") & (rows["group"] != NO_GROUP)
        if not parted.any():
            return rows
        rows = rows.assign(split=rows["split"].mask(parted, "train"))


def _also_trained(rows: pd.DataFrame, column: str) -> pd.Series:
    """Return which validation rows share their id or group with a training row."""
    return (rows["split"] == "val") & rows[column].isin(rows.loc[rows["split"] == "train", column])


def _draw_images(rows: pd.DataFrame) -> pd.Series:
    """Return a fifth of each class's distinct images: at least one, but never the only one."""
    rank = _shuffled(rows["id"], _SPLIT_SEED).groupby(rows["label"]).rank(method="dense")
    distinct = rank.groupby(rows["label"]).transform("max")
    return (rank <= (distinct * VALIDATION_SHARE).round().clip(lower=1)) & (distinct > 1)


def _draw_groups(rows: pd.DataFrame) -> pd.Series:
    """Return whole groups that come near a fifth of each class, and leave each class in training.

    Groups are tried in a shuffled order, and taken if they bring the classes nearer their share.
    A class that is then left without validation images gets its smallest group.
    """
    order = _shuffled(rows["group"].mask(rows["group"] == NO_GROUP, rows["id"]), _SPLIT_SEED)
    groups: dict[int, Counter[str]] = defaultdict(Counter)
    for place, label in sorted(zip(order.tolist(), rows["label"].tolist(), strict=True)):
        groups[place][label] += 1
    totals = Counter(rows["label"].tolist())
    taken: Counter[str] = Counter()
    drawn = set()

    def miss(label: str, count: int) -> float:
        return abs(count / totals[label] - VALIDATION_SHARE)

    def take_unless_last(place: int) -> None:
        if all(taken[label] + n < totals[label] for label, n in groups[place].items()):
            taken.update(groups[place])
            drawn.add(place)

    for place, counts in groups.items():
        if sum(miss(x, taken[x]) - miss(x, taken[x] + n) for x, n in counts.items()) > 0:
            take_unless_last(place)
    for place in sorted(groups, key=lambda place: groups[place].total()):
        if not all(taken[label] for label in groups[place]):
            take_unless_last(place)
    return order.isin(np.array(list(drawn), np.uint64))


def _group_remarks(rows: pd.DataFrame) -> list[str]:
    if "group" not in rows:
        return []
    remarks = []
    parted = rows.loc[_also_trained(rows, "group") & (rows["group"] != NO_GROUP), "group"]
    if len(parted):
        remarks.append(
            f"your splits put {parted.nunique():,} of its groups in both training and validation. "
            "Without given splits, each would stay on one side."
        )
    unvalidated = sorted(set(rows["label"]) - set(rows.loc[rows["split"] == "val", "label"]))
    if unvalidated:
        remarks.append(f"no group validates {some(unvalidated, 12)}.")
    return remarks


def _shuffled(ids: pd.Series, seed: int) -> pd.Series:
    """Return each id's place in a seeded shuffle, which does not depend on the other ids."""
    return pd.Series(ids.to_numpy(np.uint64) * np.uint64(seed), index=ids.index)


def cap_classes(images: pd.DataFrame, most: int) -> pd.DataFrame:
    """Return at most so many images of each class in each domain, with the splits in proportion."""
    images = images.assign(order=_shuffled(images["id"], _CAP_SEED)).sort_values(["order", "path"])
    within = images.groupby(["domain", "label", "split"])
    position = within.cumcount() / within["id"].transform("size")
    # Every split's first image is at 0, and a cap of one must keep the training image.
    urgency = images["split"].map({"train": 0, "val": 1, "test": 2})
    ranked = images.assign(position=position, urgency=urgency).sort_values(["position", "urgency"])
    return ranked.groupby(["domain", "label"]).head(most)


def require_shared_classes(rows: pd.DataFrame) -> None:
    """Refuse domains that no class joins: a model would learn the domain in place of the class."""
    classes = {
        name: set(labels) for name, labels in rows.groupby("domain")["label"].unique().items()
    }
    joined = [next(iter(classes))]
    for domain in joined:  # grows as it goes
        joined += [d for d in classes if d not in joined and classes[d] & classes[domain]]
    apart = [domain for domain in classes if domain not in joined]
    if apart:
        first, other = joined[0], apart[0]
        raise CasError(
            f"The domains {first!r} and {other!r} share no class name: one has "
            f"{some(sorted(classes[first]))}, and the other {some(sorted(classes[other]))}. "
            "Join the names with --class-map FILE, whose rows are like auto,car, or leave a "
            "domain out with --domain. If these are classes of one domain, say --layout 'class/*'."
        )


def make_fold(catalog: Catalog, sources: Sequence[str]) -> Fold:
    """Return the fold over `sources`, with every class that one of them can train."""
    if not sources:
        raise CasError("The data has one domain, so none can be held out. Leave out --target.")
    sources = sorted(sources)
    images = catalog.images
    trainable = images[images["domain"].isin(sources) & (images["split"] == "train")]
    classes = sorted(set(trainable["label"]) - {UNLABELLED})
    if len(classes) < 2:
        found = f"only {classes[0]!r}" if classes else "none"
        raise CasError(
            f"At least two classes are needed, but the source domains ({', '.join(sources)}) "
            f"have training images of {found}."
        )
    require_shared_classes(trainable)
    return Fold(
        sources=tuple(sources),
        fingerprints=tuple(catalog.fingerprints[source] for source in sources),
        classes=tuple(classes),
    )


def image_set(fold: Fold, domain: str) -> ImageSet:
    """Return the images that stand for a domain: a source's validation images, or else all."""
    return ImageSet(domain=domain, split="val" if domain in fold.sources else "all")


def rows_of(catalog: Catalog, fold: Fold, images: ImageSet) -> pd.DataFrame:
    """Return the rows of an image set, less the classes that the fold does not know."""
    every = catalog.images
    rows = every[every["domain"] == images.domain]
    if images.split != "all":
        rows = rows[rows["split"] == images.split]
    if images.split == "train":
        # A copy of a validation image, or the rest of its group, may lie in another source.
        validation = every[every["domain"].isin(fold.sources) & (every["split"] == "val")]
        rows = rows[~rows["id"].isin(validation["id"])]
        if "group" in rows:
            elsewhere = validation.loc[validation["domain"] != images.domain, "group"]
            rows = rows[(rows["group"] == NO_GROUP) | ~rows["group"].isin(elsewhere)]
    index = {UNLABELLED: -1} | {name: y for y, name in enumerate(fold.classes)}
    rows = rows[rows["label"].isin(list(index))]
    return rows.assign(y=rows["label"].map(index).astype("int64")).reset_index(drop=True)


def training_rows(catalog: Catalog, fold: Fold) -> pd.DataFrame:
    """Return the rows that a fold's models are trained on."""
    sets = (ImageSet(domain=source, split="train") for source in fold.sources)
    return pd.concat([rows_of(catalog, fold, images) for images in sets], ignore_index=True)


def validation_rows(catalog: Catalog, fold: Fold) -> pd.DataFrame:
    """Return the validation rows of a fold's sources."""
    sets = (image_set(fold, source) for source in fold.sources)
    return pd.concat([rows_of(catalog, fold, images) for images in sets], ignore_index=True)


def candidate_rows(catalog: Catalog, fold: Fold, images: ImageSet) -> pd.DataFrame:
    """Return the rows that an effect table may draw on, the preferred first.

    A source's validation images are followed by its training images, which top up a small class.
    """
    rows = rows_of(catalog, fold, images)
    if images.split == "val":
        spare = rows_of(catalog, fold, images.replace(split="train"))
        rows = pd.concat([rows, spare], ignore_index=True)
    return rows


def sample_by_class(rows: pd.DataFrame, per_class: int) -> pd.DataFrame:
    """Return the first distinct images of each class. Ids are hashes, so it is a fair draw."""
    sample = rows.drop_duplicates(["y", "id"]).groupby("y").head(per_class)
    return sample.sort_values("y", kind="stable")
