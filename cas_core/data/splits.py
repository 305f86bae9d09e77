"""Which images train and which validate. A domain's split depends on its own images alone."""

import numpy as np
import pandas as pd

from cas_core.data.layouts.listing import some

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
