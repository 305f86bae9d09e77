"""Which labels the other images speak against.

1. Features are centred and scaled to unit length.
2. A ridge regression, in which all classes weigh the same, maps them to the labels.
3. Each image is scored as if it had been left out, which has a closed form.
4. A temperature turns the scores into probabilities.

A relative of confident learning (Northcutt, Jiang and Chuang, 2021). It takes n d² + d³ steps.

How many images a fold's data has, and which files were skipped.

The same or nearly the same image in several places, and the accuracies that this flatters.

The labels most likely to be wrong, by the features that a study's models have measured.

Each domain is judged by itself. Nothing found here reaches training, a score or the advice.

The classes of which a domain has too few images.

The audit in words, for the Data page and `cas data check`.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.data.catalog import UNLABELLED, Catalog
from cas_core.data.decoding import look_alikes
from cas_core.display.text import Markup, counted, joined, listed, markup
from cas_core.errors import Undefined
from cas_core.settings.requests import ExtendRequest
from cas_core.study import memo
from cas_core.study.files import Arrays
from cas_core.study.folders import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.measurements import read_features
from cas_core.study.memo import DerivedCache, Stamp, cached
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader, catalog_in
from cas_core.study.records import CatalogRecord

Floats = NDArray[np.floating]

PENALTY = 1.0
ASSUMED_WRONG = 0.05  # the share of labels, each then any other class
LEAST_DOUBT = 0.1
_FEWEST_IN_CLASS = 5  # with fewer, nothing could speak for a label
_MOST_CALIBRATING = 2048
_SHARPNESS = np.geomspace(0.5, 200, 40)


# What a group's images differ in, the gravest first. `nothing` harms no score.
ACROSS = ("domains", "splits", "classes", "nothing")


_COLUMNS = ["id", "path", "domain", "split", "label", "likely", "doubt"]


FEWEST = 20  # with fewer, under four validate
_SHARE_OF_USUAL = 0.2


_HARM = {
    "domains": "in several domains, which flatters held-out accuracy",
    "splits": "in several splits, which flatters source accuracy",
    "classes": "under several labels",
    "nothing": "twice or more within one class and split",
}


class LabelDoubt(NamedTuple):
    doubt: Floats  # [n] the chance that the label is wrong
    likely: NDArray[np.int64]  # [n] the class that the other images speak for
    doubted: NDArray[np.bool_]


def left_out_scores(features: Floats, labels: NDArray[np.int64]) -> Floats:
    """[n, c] for features [n, d] and labels from 0 to c − 1, all of which occur.

    With weights w, A = XᵀWX + λI and h = w xᵀA⁻¹x, the score is (fitted − h y) / (1 − h).
    """
    sizes = np.bincount(labels)
    weights = (len(labels) / len(sizes) / sizes[labels]).astype(np.float32)[:, None]
    targets = (np.eye(len(sizes), dtype=np.float32) - 1 / len(sizes))[labels]
    weighted = weights * features
    inverse = np.linalg.inv(weighted.T @ features + PENALTY * np.eye(features.shape[1]))
    solved = features @ inverse.astype(np.float32)
    leverage = np.einsum("nd,nd->n", solved, weighted)[:, None]
    return (solved @ (weighted.T @ targets) - leverage * targets) / (1 - leverage)


def label_doubt(features: Floats, labels: NDArray[np.int64]) -> LabelDoubt:
    """For features [n, d] in any fair order, and labels of at least two classes."""
    classes, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    unit = features - np.average(features, axis=0, weights=1 / sizes[labels]).astype(np.float32)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True).clip(1e-12)
    scores = left_out_scores(unit, labels)

    def right_and_wrong(sharpness: float, rows: slice) -> tuple[Floats, Floats]:
        """The probability of seeing the given label because it is true, and because it is not."""
        odds = np.exp(sharpness * (scores[rows] - scores[rows].max(axis=1, keepdims=True)))
        given = odds[np.arange(len(odds)), labels[rows]] / odds.sum(axis=1)
        return (1 - ASSUMED_WRONG) * given, ASSUMED_WRONG * (1 - given) / (len(classes) - 1)

    some = slice(_MOST_CALIBRATING)
    best = max(_SHARPNESS, key=lambda each: np.log(np.add(*right_and_wrong(each, some))).sum())
    right, wrong = right_and_wrong(float(best), slice(None))
    doubt, likely = wrong / (right + wrong), scores.argmax(axis=1)
    doubted = (doubt >= LEAST_DOUBT) & (likely != labels) & (sizes[labels] >= _FEWEST_IN_CLASS)
    return LabelDoubt(doubt, classes[likely], doubted)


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


def thin_classes(catalogs: Sequence[Catalog]) -> pd.DataFrame:
    """`domain`, `class`, `images` and the domain's `usual` (median) class, the thinnest first.

    A domain without labels has no thin class.
    """
    counts = pd.concat([each.counts for each in catalogs if each.classes]).fillna(0).astype(int)
    rows = counts.rename_axis(index="domain", columns="class").stack().reset_index(name="images")
    rows["usual"] = rows["domain"].map(counts.median(axis=1))
    thin = rows["images"] < (_SHARE_OF_USUAL * rows["usual"]).clip(lower=FEWEST)
    return rows[thin].sort_values("images", kind="stable", ignore_index=True)


def thin_sentence(thin: pd.DataFrame) -> Markup:
    rule = f"fewer than {FEWEST} images in a domain, or under a fifth of its median class"
    if thin.empty:
        return markup("No class has {}.", rule)
    names = [f"{name} in {domain} ({n:,})" for domain, name, n in thin.iloc[:, :3].to_numpy()]
    return markup("Figures are rough for {}. A thin class has {}.", listed(names), rule)


def copies_sentence(copies: pd.DataFrame, catalogs: Sequence[Catalog]) -> Markup:
    found = [
        markup("<b>{}</b> {}.", counted(groups, "image occurs", "images occur"), _HARM[kind])
        for kind, groups in groups_across(copies).items()
    ]
    if all(len(catalog.looks) for catalog in catalogs):
        return joined(found) or markup("No image occurs twice, resized or not.")
    limit = "Only equal files were compared: this study holds nothing to tell resized copies by."
    return joined([joined(found) or "No file occurs twice.", limit])


def labels_sentence(audit: LabelAudit) -> Markup:
    if not audit.checked:
        return markup("Labels are checked by a model's features, and none are measured yet.")
    checked = counted(audit.checked, "label")
    if audit.doubted.empty:
        found = markup("None of {} looks wrong.", checked)
    else:
        template = "The other images contradict <b>{:,}</b> of {}. Some are only hard images."
        found = markup(template, len(audit.doubted), checked)
    unchecked = audit.labelled - audit.checked
    memorised = "The model was fine-tuned on {}, and may have learnt wrong labels there by heart."
    return joined(
        [
            found,
            f"{unchecked:,} more are not checked." * bool(unchecked),
            markup(memorised, listed(audit.memorised)) if audit.memorised else "",
        ]
    )
