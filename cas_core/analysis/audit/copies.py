"""The same or nearly the same image in several places, and the accuracies that this flatters."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cas_core.data.catalog import UNLABELLED, Catalog
from cas_core.data.looks import look_alikes
from cas_core.store.derived import DerivedCache
from cas_core.store.files import Arrays
from cas_core.store.records import CatalogRecord
from cas_core.store.study_folder import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader, catalog_in

# What a group's images differ in, the gravest first. `nothing` harms no score.
ACROSS = ("domains", "splits", "classes", "nothing")


def copies(catalogs: Sequence[Catalog]) -> pd.DataFrame:
    """The catalogs' rows that have a copy, with their `group`, the gravest groups first.

    `across` is the first of `ACROSS` that holds, and `exact` says that all its files are equal.
    Any catalog after the first is an assessed domain's, whose splits mean nothing.
    """
    assessed = (catalog.images.assign(split="all") for catalog in catalogs[1:])
    images = pd.concat([catalogs[0].images, *assessed], ignore_index=True)
    looks = pd.concat([catalog.looks for catalog in catalogs])
    group = images["id"].map(look_alikes(images["id"], looks))
    rows = images.assign(group=group)[group.duplicated(keep=False)]
    labels = rows["label"].mask(rows["label"] == UNLABELLED)
    distinct = rows.assign(label=labels).groupby("group")[["domain", "split", "label", "id"]]
    differs = distinct.transform("nunique") > 1
    gravity = np.select([differs["domain"], differs["split"], differs["label"]], [0, 1, 2], 3)
    rows = rows.assign(gravity=gravity, across=np.array(ACROSS)[gravity], exact=~differs["id"])
    rows = rows.sort_values(["gravity", "group", "domain", "path"], ignore_index=True)
    return rows.assign(group=pd.factorize(rows["group"])[0] + 1).drop(columns="gravity")


def groups_across(copied: pd.DataFrame) -> dict[str, int]:
    """For each of `ACROSS` that occurs, the number of groups in `copies`."""
    counts = copied.drop_duplicates("group")["across"].value_counts()
    return {kind: int(counts[kind]) for kind in ACROSS if kind in counts}


@cached()
def copies_in(folder: StudyFolder, records: tuple[CatalogRecord, ...]) -> pd.DataFrame:
    return copies([catalog_in(folder, record) for record in records])


def copy_warnings(study: StudyReader, learner: Learner, domain: str | None) -> list[str]:
    """For a held-out or assessed domain that holds copies of the model's source images."""
    sources = learner.fold.sources
    if domain is None or domain in sources or domain not in learner.domains:
        return []
    own, other = study.catalog_of(learner), study.catalog_of(learner, domain)
    records = (own,) if own is other else (own, other)
    found = _shared(study.cache, study.folder.path, records, sources, domain)
    copied, images = int(found["copied"]), int(found["images"])
    if not copied:
        return []
    are = "is a copy of a source image" if copied == 1 else "are copies of source images"
    return [
        f"{copied:,} of the {images:,} images of {domain!r} {are}, so accuracy there may be too "
        f"high, by up to {max(100 * copied / images, 0.1):.1f} points. The Data page and "
        "`cas data check --study` list them."
    ]


def held_out_copy_warnings(study: StudyReader, learners: Iterable[Learner]) -> list[str]:
    one_a_fold = {(each.fold, each.target): each for each in learners}.values()
    found = (text for each in one_a_fold for text in copy_warnings(study, each, each.target))
    return list(dict.fromkeys(found))


@cached(disk=True)
def _shared(
    _: DerivedCache,
    study: Path,
    records: tuple[CatalogRecord, ...],
    sources: tuple[str, ...],
    domain: str,
) -> Arrays:
    folder = StudyFolder(study)
    rows = copies_in(folder, records)
    # A source's test images are not used.
    seen = rows.loc[rows["domain"].isin(sources) & (rows["split"] != "test"), "group"]
    copied = (rows["domain"] == domain) & rows["group"].isin(seen)
    images = catalog_in(folder, records[-1]).images["domain"] == domain
    return {"copied": np.array(copied.sum()), "images": np.array(images.sum())}
