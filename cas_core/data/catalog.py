"""The catalog: every usable image of a data set, and every file that was skipped.

A layout gives a `Listing`, which says what the files claim to be. A scan opens each image, and
turns the listing into a `Catalog`, which is all that the rest of the program knows of the data.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from cas_core.settings.base import key_of
from cas_core.settings.measurements import AUTO

COLUMNS = ("id", "path", "domain", "label", "split")
LISTING_COLUMNS = ["path", "domain", "label", "split", "group"]
UNLABELLED = ""
NO_GROUP = 0

# Input beyond these sizes is refused. All lie well above DomainNet's.
MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 256 * 2**20
MAX_IMAGES = 2_000_000
MAX_DEPTH = 16
MAX_CLASSES = 1_000
MAX_DOMAINS = 100
MAX_TABLE_BYTES = 256 * 2**20

_REASONS_SHOWN = 5


@dataclass(frozen=True)
class Problem:
    """A file or a table's row that was skipped, with the reason in a sentence."""

    path: str
    reason: str


@dataclass(frozen=True, eq=False)
class Listing:
    """What a layout claims about its images, before any of them is opened."""

    root: Path  # the folder that the paths start from
    rows: pd.DataFrame  # `LISTING_COLUMNS` as text; split and group are empty where none is given
    layout: str  # what was understood, in a sentence
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    typed: bool = False  # whether a person may have typed each row's names

    def noting(self, notes: Iterable[str], problems: Iterable[Problem] = ()) -> "Listing":
        """Return the listing with more notes and problems."""
        return replace(self, notes=(*self.notes, *notes), problems=(*self.problems, *problems))

    def without(self, unwanted: pd.Series, reason: str) -> "Listing":
        """Return the listing with the marked rows skipped for this reason."""
        problems = [Problem(path, reason) for path in self.rows.loc[unwanted, "path"]]
        return replace(self, rows=self.rows[~unwanted]).noting([], problems)


@dataclass(frozen=True, eq=False)
class Catalog:
    """One row an image, sorted by domain, label and id, so that no layout changes the order.

    - `id`: 63 bits of the hash of the file's bytes. Copies of a file share it. That of an image of
      more than eight bits depends on the `window` too.
    - `path`: where the image lies, relative to the data's root.
    - `label`: the class's name, or `UNLABELLED`.
    - `split`: `train`, `val` or `test`. A source's `test` images are not used.
    - `group`, only if groups were named: a hash of the patient's or video's name, or `NO_GROUP`.
    """

    images: pd.DataFrame
    layout: str = ""  # what was understood, in a sentence
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    window: str = AUTO
    # Each image's perceptual hash in hexadecimal, by id. An old study's catalog has none.
    looks: pd.Series = field(default_factory=lambda: pd.Series([], np.zeros(0, np.int64), str))

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Return the number of labelled images, with a row a domain and a column a class."""
        labelled = self.images[self.images["label"] != UNLABELLED]
        counts = labelled.groupby(["domain", "label"]).size().unstack(fill_value=0)
        return counts.reindex(list(self.domains), fill_value=0)

    @cached_property
    def domains(self) -> tuple[str, ...]:
        """Return the domains' names in order."""
        return tuple(sorted(self.images["domain"].unique()))

    @property
    def classes(self) -> tuple[str, ...]:
        """Return the names of the classes that any domain has, in order."""
        return tuple(self.counts.columns)

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Return for each domain a hash of its images, labels, splits and groups, but not paths."""
        return {str(name): _fingerprint(rows) for name, rows in self.images.groupby("domain")}

    @cached_property
    def key(self) -> str:
        """Return the name that the catalog is stored under, which paths and problems change too."""
        problems = [(problem.path, problem.reason) for problem in self.problems]
        return key_of(self.fingerprints, self.images["path"].tolist(), problems)


def _fingerprint(rows: pd.DataFrame) -> str:
    digest = hashlib.sha256(rows["id"].to_numpy("<i8").tobytes())
    for column in ("label", "split"):
        digest.update("\0".join(rows[column]).encode())
    if "group" in rows and (rows["group"] != NO_GROUP).any():
        digest.update(rows["group"].to_numpy("<i8").tobytes())
    return digest.hexdigest()[:24]


def skipped_by_reason(problems: Sequence[Problem]) -> list[str]:
    """Return one line with the commonest reasons for skipping, or no line if there is none."""
    if not problems:
        return []
    first_path = {problem.reason: problem.path for problem in reversed(problems)}
    parts = [
        "1 file was skipped." if len(problems) == 1 else f"{len(problems):,} files were skipped."
    ]
    for reason, count in Counter(x.reason for x in problems).most_common(_REASONS_SHOWN):
        more = f" and {count - 1:,} more" if count > 1 else ""
        parts.append(f"{first_path[reason]!r}{more}: {reason}")
    return [" ".join(parts)]


def with_skipped(message: str, problems: Sequence[Problem]) -> str:
    """Return an error's message, followed by the skipped files that may be its cause."""
    return " ".join([message, *skipped_by_reason(problems)])
