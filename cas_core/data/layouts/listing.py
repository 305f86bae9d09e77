"""What a layout claims about its images, before any of them is opened."""

import itertools
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cas_core.data.catalog import Problem
from cas_core.spec.names import normalise

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), "val"),
    # VLCS's `full` repeats `train` and `crossval`, as PACS's `test` does.
    **dict.fromkeys(("test", "testing", "full"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "test"),  # Hugging Face
    **{f"{kind}_{split}": split for kind in ("id", "ood") for split in ("val", "test")},  # WILDS
}
LISTING_COLUMNS = ["path", "domain", "label", "split"]


@dataclass(frozen=True, eq=False)
class Listing:
    root: Path
    rows: pd.DataFrame  # `LISTING_COLUMNS`; the split is empty where none is given
    layout: str
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    typed: bool = False  # whether a person may have typed each row's names


def as_rows(records: Iterable[tuple[str, str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(records, columns=LISTING_COLUMNS, dtype=str)


def name_form(name: str) -> str:
    """The form in which spellings agree. The label -1 is not 1."""
    return "-" * name.startswith("-") + normalise(unicodedata.normalize("NFKC", name))


def shared(folders: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """The leading names that all folders have in common."""
    levels = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return tuple(names[0] for names in levels)


def some(names: Iterable[str], most: int = 4) -> str:
    """The first few names, for a message."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
