"""The classes of which a domain has too few images."""

import pandas as pd

FEWEST = 20  # with fewer, under four validate
_SHARE_OF_USUAL = 0.2


def thin_classes(counts: pd.DataFrame) -> pd.DataFrame:
    """`domain`, `class`, `images` and the domain's `usual` (median) class, the thinnest first.

    `counts` is a catalog's. A domain without labels has no thin class.
    """
    counts = counts[counts.sum(axis=1) > 0]
    rows = counts.rename_axis(index="domain", columns="class").stack().reset_index(name="images")
    rows["usual"] = rows["domain"].map(counts.median(axis=1))
    thin = rows["images"] < (_SHARE_OF_USUAL * rows["usual"]).clip(lower=FEWEST)
    return rows[thin].sort_values("images", kind="stable", ignore_index=True)
