"""How many images a fold's data has, and which files were skipped."""

from typing import NamedTuple

import pandas as pd

from cas_core.data.catalog import UNLABELLED
from cas_core.store.records import CatalogRecord
from cas_core.store.study_folder import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader, catalog_in


class Census(NamedTuple):
    counts: pd.DataFrame  # a row a class, and a column a domain with the sources first
    by_split: pd.DataFrame  # `domain`, `class`, `images`, and a column for each split
    skipped: int
    notes: tuple[str, ...]

    @property
    def images(self) -> int:
        return int(self.by_split["images"].sum())

    @property
    def span(self) -> tuple[int, int]:
        """The fewest and the most images that a class has in a domain."""
        return int(self.counts.min(axis=None)), int(self.counts.max(axis=None))

    @property
    def rarest(self) -> tuple[str, str]:
        """The class and the domain with the fewest images."""
        return self.counts.stack().idxmin()


def topped_up(found: Census, learner: Learner) -> list[str]:
    """The source classes whose circuits are measured on some training images too."""
    rows = found.by_split[found.by_split["domain"].isin(learner.fold.sources)]
    wanted = learner.method.images_per_class if learner.method else 0
    short = rows[(rows.get("val", 0) < wanted) & (rows["train"] > 0)]
    return [f"{name} in {domain}" for domain, name in short[["domain", "class"]].to_numpy()]


def catalogs_of(study: StudyReader, fold: FoldResults) -> tuple[CatalogRecord, ...]:
    """The fold's own, and then those of the assessed domains."""
    own = fold.catalog
    return own, *(record for name, record in study.assessed.items() if name not in own.domains)


def census(study: StudyReader, fold: FoldResults) -> Census:
    return _count(study.folder, fold.catalog, fold.sources)


@cached()
def _count(folder: StudyFolder, record: CatalogRecord, sources: tuple[str, ...]) -> Census:
    catalog = catalog_in(folder, record)
    images = catalog.images.replace({"label": {UNLABELLED: "(no label)"}})
    splits = pd.crosstab([images["domain"], images["label"].rename("class")], images["split"])
    splits.insert(0, "images", splits.sum(axis=1))
    domains = sorted(catalog.domains, key=lambda domain: domain not in sources)
    return Census(
        catalog.counts.T[domains],
        splits.reset_index().rename_axis(columns=None),
        len(record.problems),
        record.notes,
    )
