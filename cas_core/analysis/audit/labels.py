"""The labels most likely to be wrong, by the features that a study's models have measured.

Each domain is judged by itself. Nothing found here reaches training, a score or the advice.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.data.catalog import UNLABELLED, Catalog
from cas_core.errors import Undefined
from cas_core.metrics.label_noise import label_doubt
from cas_core.spec.requests.training import ExtendRequest
from cas_core.store.derived import DerivedCache
from cas_core.store.features import read_features
from cas_core.store.files import Arrays
from cas_core.study import memo
from cas_core.study.learner import Learner
from cas_core.study.memo import Stamp, cached
from cas_core.study.reader import StudyReader

_COLUMNS = ["id", "path", "domain", "split", "label", "likely", "doubt"]


class LabelAudit(NamedTuple):
    doubted: pd.DataFrame  # `_COLUMNS`, the most doubtful first
    checked: int
    labelled: int
    memorised: list[str]  # domains judged by a network whose every weight was fitted to them
    rest: ExtendRequest | None  # what measures the images that could not be checked


def audit_labels(study: StudyReader, catalogs: Sequence[Catalog]) -> LabelAudit:
    images = pd.concat([catalog.images for catalog in catalogs], ignore_index=True)
    images = images[images["label"] != UNLABELLED]
    found, checked, memorised, needed = [], 0, [], []
    for domain, rows in images.groupby("domain"):
        name = str(domain)
        if not (judges := _judges(study, name)):
            continue
        if not _has_all(judges[0], name):
            needed += [each.id for each in judges if _can_measure(each)][:1]
        judge = max(judges, key=lambda each: len(_files(each, name)) + 2 * _has_all(each, name))
        files = tuple(_files(judge, name).values())
        measured = [image for file in files for image in memo.read(file, read_features).ids]
        rows = rows[rows["id"].isin(measured)].sort_values("id")
        if rows["label"].nunique() > 1:
            found.append(_doubted(study.cache, files, rows))
            checked += len(rows)
            is_fitted = judge.spec.ratio is None and "train" in _files(judge, name)
            memorised += [name] * is_fitted
    doubted = pd.concat(found) if found else pd.DataFrame(columns=_COLUMNS)
    learners = tuple(dict.fromkeys(needed))
    rest = ExtendRequest(study=study.name, learner=learners, no_circuits=True, audit=True)
    doubted = doubted.sort_values("doubt", ascending=False, kind="stable", ignore_index=True)
    return LabelAudit(doubted, checked, len(images), memorised, rest if learners else None)


def _judges(study: StudyReader, domain: str) -> list[Learner]:
    """The fittest first: one with all features, that could not learn the labels by heart."""
    merits = {}
    for each in study.learners:
        if domain in each.domains and not each.record.repaired:
            with suppress(Undefined):
                is_fair = each.spec.ratio is not None or not each.has_seen(domain)
                merits[each] = _has_all(each, domain), is_fair, each.source_accuracy()
    return sorted(merits, key=merits.__getitem__, reverse=True)


def _files(learner: Learner, domain: str) -> dict[str, Stamp]:
    """Its features of the domain, by split."""
    return {
        what.images.split: stamp
        for what, stamp in learner.files.items()
        if what.kind == "features" and what.images.domain == domain and not what.images.shift
    }


def _has_all(learner: Learner, domain: str) -> bool:
    return not _files(learner, domain).keys().isdisjoint({"all", "train"})


def _can_measure(learner: Learner) -> bool:
    added = learner.record.added
    return learner.folder.has_weights() and not (added and added.live_sites)


def _doubted(cache: DerivedCache, files: tuple[Stamp, ...], rows: pd.DataFrame) -> pd.DataFrame:
    # Copies of a file would vouch for each other's label.
    distinct = rows.drop_duplicates(["id", "label"])[["id", "label"]]
    labels, classes = pd.factorize(distinct["label"], sort=True)
    found = _doubt(cache, files, distinct["id"].to_numpy(np.int64), labels)
    judged = distinct.assign(likely=classes[found["likely"]], doubt=found["doubt"].astype(float))
    return rows.merge(judged[found["doubted"]], on=["id", "label"])[_COLUMNS]


@cached(disk=True)
def _doubt(
    _: DerivedCache, files: tuple[Stamp, ...], ids: NDArray[np.int64], labels: NDArray[np.int64]
) -> Arrays:
    stored = [memo.read(file, read_features) for file in files]
    features = np.empty((len(ids), stored[0].weight.shape[1]), np.float32)
    for each in stored:
        here = np.isin(ids, each.ids)
        features[here] = each.of(ids[here])
    return label_doubt(features, labels)._asdict()
