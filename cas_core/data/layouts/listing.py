"""What a layout claims about its images, before any of them is opened."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cas_core.data.catalog import Problem

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), "val"),
    # VLCS's `full` repeats `train` and `crossval`, as PACS's `test` does.
    **dict.fromkeys(("test", "testing", "full"), "test"),
}
LISTING_COLUMNS = ["path", "domain", "label", "split"]


@dataclass(frozen=True, eq=False)
class Listing:
    root: Path
    rows: pd.DataFrame  # `LISTING_COLUMNS`; the split is empty where none is given
    layout: str
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()


def as_rows(records: Iterable[tuple[str, str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(records, columns=LISTING_COLUMNS, dtype=str)


def some(names: Iterable[str], most: int = 4) -> str:
    """The first few names, for a message."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
