"""The catalog: every usable image of a data set, and what was skipped.

The sizes beyond which input is refused. All lie well above DomainNet's.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from cas_core.settings.base import key_of
from cas_core.settings.measurements import AUTO

COLUMNS = ("id", "path", "domain", "label", "split")
UNLABELLED = ""
_MOST_REASONS = 5


MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 256 * 2**20
MAX_IMAGES = 2_000_000
MAX_DEPTH = 16
MAX_CLASSES = 1_000
MAX_DOMAINS = 100
MAX_TABLE_BYTES = 256 * 2**20  # one list or manifest


@dataclass(frozen=True)
class Problem:
    path: str
    reason: str


def skipped_words(problems: Sequence[Problem]) -> str:
    """A sentence to append, with its space: how many files were skipped, and mostly why."""
    if not problems:
        return ""
    reason = Counter(problem.reason for problem in problems).most_common(1)[0][0]
    path = next(problem.path for problem in problems if problem.reason == reason)
    if len(problems) == 1:
        return f" {path!r} was skipped: {reason}"
    return f" {len(problems):,} files were skipped, such as {path!r}: {reason}"


def skipped_by_reason(problems: Sequence[Problem]) -> list[str]:
    """One line with the commonest causes, or none."""
    counts = Counter(problem.reason for problem in problems)
    examples = {problem.reason: problem.path for problem in reversed(problems)}
    reasons = (
        f"{examples[reason]!r}{f' and {count - 1:,} more' * (count > 1)}: {reason}"
        for reason, count in counts.most_common(_MOST_REASONS)
    )
    opening = "1 file was" if len(problems) == 1 else f"{len(problems):,} files were"
    return [" ".join([f"{opening} skipped.", *reasons])] * bool(problems)


@dataclass(frozen=True, eq=False)
class Catalog:
    """One row an image, sorted by domain, label and id, so that no layout changes the order.

    - `id`: 63 bits of the hash of the file's bytes. Copies of a file share it. That of an image of
      more than eight bits depends on the `window` too.
    - `path`: where the image lies, relative to the data's root.
    - `label`: the class's name, or `UNLABELLED`.
    - `split`: `train`, `val` or `test`. A source's `test` images are not used.
    """

    images: pd.DataFrame
    layout: str = ""  # what was understood, in a sentence
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    window: str = AUTO
    # By id, in hexadecimal. Catalogs that were stored before looks existed have none.
    looks: pd.Series = field(default_factory=lambda: pd.Series([], np.zeros(0, np.int64), str))

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The number of labelled images, with a row a domain and a column a class."""
        labelled = self.images[self.images["label"] != UNLABELLED]
        counts = labelled.groupby(["domain", "label"]).size().unstack(fill_value=0)
        return counts.reindex(list(self.domains), fill_value=0)

    @cached_property
    def domains(self) -> tuple[str, ...]:
        return tuple(sorted(self.images["domain"].unique()))

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.counts.columns)

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """For each domain, a hash of its images, labels and splits, but not of their paths."""
        return {str(name): _fingerprint(rows) for name, rows in self.images.groupby("domain")}

    @cached_property
    def key(self) -> str:
        problems = [(problem.path, problem.reason) for problem in self.problems]
        return key_of(self.fingerprints, self.images["path"].tolist(), problems)


def _fingerprint(rows: pd.DataFrame) -> str:
    digest = hashlib.sha256(rows["id"].to_numpy("<i8").tobytes())
    for column in ("label", "split"):
        digest.update("\0".join(rows[column]).encode())
    return digest.hexdigest()[:24]
