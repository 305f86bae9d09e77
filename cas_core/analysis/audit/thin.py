"""The classes of which a domain has too few images."""

from collections.abc import Sequence

import pandas as pd

from cas_core.data.catalog import Catalog

FEWEST = 20  # with fewer, under four validate
_SHARE_OF_USUAL = 0.2


def thin_classes(catalogs: Sequence[Catalog]) -> pd.DataFrame:
    """`domain`, `class`, `images` and the domain's `usual` (median) class, the thinnest first.

    A domain without labels has no thin class.
    """
    counts = pd.concat([each.counts for each in catalogs if each.classes]).fillna(0).astype(int)
    rows = counts.rename_axis(index="domain", columns="class").stack().reset_index(name="images")
    rows["usual"] = rows["domain"].map(counts.median(axis=1))
    thin = rows["images"] < (_SHARE_OF_USUAL * rows["usual"]).clip(lower=FEWEST)
    return rows[thin].sort_values("images", kind="stable", ignore_index=True)
