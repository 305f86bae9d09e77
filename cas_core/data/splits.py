"""Which images train and which validate. A domain's split depends on its own images alone."""

import numpy as np
import pandas as pd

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
    split = rows["split"].replace("", "train")
    if not (split == "train").any():
        notes.append("no training images were given, so its images were split afresh.")
        split = pd.Series("train", index=rows.index)
    rows = rows.assign(split=split)

    tested = rows["split"] == "test"
    overlap = tested & rows["id"].isin(rows.loc[~tested, "id"])
    rows = rows[~overlap].sort_values("split", kind="stable").drop_duplicates(["path", "label"])
    if overlap.any():
        notes.append(f"{overlap.sum():,} test images also train or validate, and count only there.")

    # A given split is drawn on only where it has no validation image at all.
    given = (rows["split"] == "val").any()
    validates = rows["split"] == "val" if given else _draw(rows[rows["split"] == "train"])
    validates = validates.reindex(rows.index, fill_value=False)
    trains = (rows["split"] == "train") & ~validates
    straddles = validates & rows["id"].isin(rows.loc[trains, "id"])
    if given and straddles.any():
        notes.append(
            f"{straddles.sum():,} validation images are copies of training images, "
            "and were moved to training."
        )
    split = rows["split"].mask(validates, "val").mask(straddles, "train")
    return rows.assign(split=split), notes


def _draw(rows: pd.DataFrame) -> pd.Series:
    """A fifth of each class's distinct images: at least one, but never the only one."""
    rank = draw_order(rows["id"]).groupby(rows["label"]).rank(method="dense")
    distinct = rank.groupby(rows["label"]).transform("max")
    return rank <= (distinct * VALIDATION_SHARE).round().clip(lower=1, upper=distinct - 1)
