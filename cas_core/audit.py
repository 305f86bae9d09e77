"""The audit of a data set: its counts, thin classes, copies, and labels that may be wrong.

Each part has a function that finds it, and one that says it in a sentence for the Data page and
`cas data check`. Nothing found here reaches training, a score or the advice.

Labels are checked within each domain, by a relative of confident learning (Northcutt, Jiang and
Chuang, 2021). For n images with d features, it takes n d² + d³ steps.

1. A model's features are centred and scaled to unit length.
2. A ridge regression, in which all classes weigh the same, maps them to the labels.
3. Each image is scored as if it had been left out, which has a closed form.
4. The temperature that best explains the given labels turns the scores into probabilities.
5. Bayes' rule gives each label's *doubt*: the chance that it is wrong.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from cas_core.data.catalog import UNLABELLED, Catalog
from cas_core.data.copies import copy_groups
from cas_core.display.text import Markup, counted, joined, listed, markup
from cas_core.errors import Undefined
from cas_core.settings.requests import ExtendRequest
from cas_core.settings.tasks import Values
from cas_core.study import memo
from cas_core.study.cache import DerivedCache
from cas_core.study.files import Arrays
from cas_core.study.folders import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.measurements import read_features
from cas_core.study.memo import Stamp, cached
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader, catalog_in
from cas_core.study.records import CatalogRecord

# A class is thin below 20 images, where under four validate, or below a fifth of the median class.
_THIN_COUNT = 20
_THIN_SHARE = 0.2

# What a group of copies differs in, the gravest first, and what that does.
_HARM = {
    "domains": "in several domains, which flatters held-out accuracy",
    "splits": "in several splits, which flatters source accuracy",
    "classes": "under several labels",
    "nothing": "twice or more within one class and split",
}

PENALTY = 1.0  # of the ridge regression: as much as one image of unit length weighs
_ASSUMED_WRONG = 0.05  # the prior share of wrong labels, each then any other class
_LEAST_DOUBT = 0.1  # twice the prior
_FEWEST_IN_CLASS = 5  # with fewer images, nothing could speak for a label
_MOST_CALIBRATING = 2048  # images enough to choose one temperature by
_INVERSE_TEMPERATURES = np.geomspace(0.5, 200, 40)
_DOUBTED_COLUMNS = ["id", "path", "domain", "split", "label", "likely", "doubt"]


class Census(NamedTuple):
    """How many images a fold's data has."""

    counts: pd.DataFrame  # a row a class, and a column a domain with the sources first
    by_split: pd.DataFrame  # `domain`, `class`, `images`, and a column for each split
    skipped: int
    notes: tuple[str, ...]

    @property
    def images(self) -> int:
        """Return the number of all images."""
        return int(self.by_split["images"].sum())


def catalogs_of(study: StudyReader, fold: FoldResults) -> tuple[CatalogRecord, ...]:
    """Return the fold's own catalog, and then those of the assessed domains."""
    own = fold.catalog
    return own, *(record for name, record in study.assessed.items() if name not in own.domains)


def census(study: StudyReader, fold: FoldResults) -> Census:
    """Return the counts of a fold's data."""
    return _census(study.folder, fold.catalog, fold.sources)


@cached()
def _census(folder: StudyFolder, record: CatalogRecord, sources: tuple[str, ...]) -> Census:
    catalog = catalog_in(folder, record)
    images = catalog.images.replace({"label": {UNLABELLED: "(no label)"}})
    splits = pd.crosstab([images["domain"], images["label"].rename("class")], images["split"])
    splits.insert(0, "images", splits.sum(axis=1))
    domains = sorted(catalog.domains, key=lambda domain: domain not in sources)
    return Census(
        counts=catalog.counts.T[domains],
        by_split=splits.reset_index().rename_axis(columns=None),
        skipped=len(record.problems),
        notes=record.notes,
    )


def topped_up(found: Census, learner: Learner) -> list[str]:
    """Return the source classes whose circuits are measured on some training images too."""
    rows = found.by_split[found.by_split["domain"].isin(learner.fold.sources)]
    wanted = learner.method.images_per_class if learner.method else 0
    short = rows[(rows.get("val", 0) < wanted) & (rows["train"] > 0)]
    return [f"{name} in {domain}" for domain, name in short[["domain", "class"]].to_numpy()]


def thin_classes(catalogs: Sequence[Catalog]) -> pd.DataFrame:
    """Return each thin class's `domain`, `class`, `images` and the domain's `usual` (median) count.

    The thinnest comes first. A domain without labels has none.
    """
    counts = pd.concat([each.counts for each in catalogs if each.classes]).fillna(0).astype(int)
    rows = counts.rename_axis(index="domain", columns="class").stack().reset_index(name="images")
    rows["usual"] = rows["domain"].map(counts.median(axis=1))
    is_thin = rows["images"] < (_THIN_SHARE * rows["usual"]).clip(lower=_THIN_COUNT)
    return rows[is_thin].sort_values("images", kind="stable", ignore_index=True)


def thin_sentence(thin: pd.DataFrame) -> Markup:
    """Return what `thin_classes` found, in words."""
    rule = f"fewer than {_THIN_COUNT} images in a domain, or under a fifth of its median class"
    if thin.empty:
        return markup("No class has {}.", rule)
    rows = thin[["domain", "class", "images"]].to_numpy()
    names = [f"{name} in {domain} ({count:,})" for domain, name, count in rows]
    return markup("Figures are rough for {}. A thin class has {}.", listed(names), rule)


def copies(catalogs: Sequence[Catalog]) -> pd.DataFrame:
    """Return the catalogs' rows that have a copy, with their `group`, the gravest groups first.

    `across` is the gravest thing that the group differs in: `domains`, `splits`, `classes` or
    `nothing`. `exact` says that all its files are equal. Any catalog after the first is an
    assessed domain's, whose splits mean nothing.
    """
    assessed = (catalog.images.assign(split="all") for catalog in catalogs[1:])
    images = pd.concat([catalogs[0].images, *assessed], ignore_index=True)
    hashes = pd.concat([catalog.looks for catalog in catalogs])
    group = images["id"].map(copy_groups(images["id"], hashes))
    rows = images.assign(group=group)[group.duplicated(keep=False)]
    labels = rows["label"].mask(rows["label"] == UNLABELLED)
    grouped = rows.assign(label=labels).groupby("group")[["domain", "split", "label", "id"]]
    differs = grouped.transform("nunique") > 1
    gravity = np.select([differs["domain"], differs["split"], differs["label"]], [0, 1, 2], 3)
    rows = rows.assign(gravity=gravity, across=np.array(list(_HARM))[gravity], exact=~differs["id"])
    rows = rows.sort_values(["gravity", "group", "domain", "path"], ignore_index=True)
    return rows.assign(group=pd.factorize(rows["group"])[0] + 1).drop(columns="gravity")


@cached()
def copies_in(folder: StudyFolder, records: tuple[CatalogRecord, ...]) -> pd.DataFrame:
    """Return the `copies` among a study's stored catalogs."""
    return copies([catalog_in(folder, record) for record in records])


def copies_sentence(copied: pd.DataFrame, catalogs: Sequence[Catalog]) -> Markup:
    """Return what `copies` found among these catalogs, in words."""
    groups = copied.drop_duplicates("group")["across"].value_counts()
    found = joined(
        markup("<b>{}</b> {}.", counted(groups[kind], "image occurs", "images occur"), harm)
        for kind, harm in _HARM.items()
        if kind in groups
    )
    if all(len(catalog.looks) for catalog in catalogs):
        return found or markup("No image occurs twice, resized or not.")
    limit = "Only equal files were compared: this study holds nothing to tell resized copies by."
    return joined([found or "No file occurs twice.", limit])


def copy_warnings(study: StudyReader, learner: Learner, domain: str | None) -> list[str]:
    """Return a warning if a held-out or assessed domain has copies of a model's source images."""
    sources = learner.fold.sources
    if domain is None or domain in sources or domain not in learner.domains:
        return []
    own, other = study.catalog_of(learner), study.catalog_of(learner, domain)
    records = (own,) if own is other else (own, other)
    found = _count_source_copies(study.cache, study.folder.path, records, sources, domain)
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
    """Return the `copy_warnings` of these models' held-out domains, each once."""
    one_a_fold = {(each.fold, each.target): each for each in learners}.values()
    found = (text for each in one_a_fold for text in copy_warnings(study, each, each.target))
    return list(dict.fromkeys(found))


@cached(disk=True)
def _count_source_copies(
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


class LabelDoubt(NamedTuple):
    """What the other images say of each of n labels."""

    doubt: Values  # [n] the chance that the label is wrong
    likely: NDArray[np.int64]  # [n] the class that the other images speak for
    doubted: NDArray[np.bool_]  # [n] whether the label is worth a look


def left_out_scores(features: Values, labels: NDArray[np.int64]) -> Values:
    """Return [n, c] leave-one-out scores, for features [n, d] and labels that cover 0 to c − 1.

    With image weights w, A = XᵀWX + λI and the leverage h = w xᵀA⁻¹x, an image with the target y
    scores (fitted − h y) / (1 − h).
    """
    sizes = np.bincount(labels)
    weights = (len(labels) / len(sizes) / sizes[labels]).astype(np.float32)[:, None]
    targets = (np.eye(len(sizes), dtype=np.float32) - 1 / len(sizes))[labels]
    weighted = weights * features
    inverse = np.linalg.inv(weighted.T @ features + PENALTY * np.eye(features.shape[1]))
    solved = features @ inverse.astype(np.float32)
    leverage = np.einsum("nd,nd->n", solved, weighted)[:, None]
    return (solved @ (weighted.T @ targets) - leverage * targets) / (1 - leverage)


def label_doubt(features: Values, labels: NDArray[np.int64]) -> LabelDoubt:
    """Return the doubt of each label, for shuffled features [n, d] of two or more classes."""
    classes, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    unit = features - np.average(features, axis=0, weights=1 / sizes[labels]).astype(np.float32)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True).clip(1e-12)
    scores = left_out_scores(unit, labels)

    def right_and_wrong(inverse_temperature: float, count: int) -> tuple[Values, Values]:
        """Return the chance of seeing each of the first labels as the truth, and as a mistake."""
        chances = scipy.special.softmax(inverse_temperature * scores[:count], axis=1)
        given = chances[np.arange(len(chances)), labels[:count]]
        return (1 - _ASSUMED_WRONG) * given, _ASSUMED_WRONG * (1 - given) / (len(classes) - 1)

    def log_likelihood(inverse_temperature: float) -> float:
        right, wrong = right_and_wrong(inverse_temperature, _MOST_CALIBRATING)
        return float(np.log(right + wrong).sum())

    best = max(_INVERSE_TEMPERATURES, key=log_likelihood)
    right, wrong = right_and_wrong(float(best), len(labels))
    doubt, likely = wrong / (right + wrong), scores.argmax(axis=1)
    doubted = (doubt >= _LEAST_DOUBT) & (likely != labels) & (sizes[labels] >= _FEWEST_IN_CLASS)
    return LabelDoubt(doubt, classes[likely], doubted)


class LabelAudit(NamedTuple):
    """The labels that a study's models speak against."""

    doubted: pd.DataFrame  # with the `likely` class and the `doubt`, the most doubtful first
    checked: int
    labelled: int
    memorised: list[str]  # domains checked by a network whose every weight was fitted to them
    rest: ExtendRequest | None  # measures the images that could not be checked


def audit_labels(study: StudyReader, catalogs: Sequence[Catalog]) -> LabelAudit:
    """Return the doubtful labels of these catalogs, by the features that the study has measured."""
    images = pd.concat([catalog.images for catalog in catalogs], ignore_index=True)
    images = images[images["label"] != UNLABELLED]
    found, checked, memorised, to_extend = [], 0, [], []
    for name, rows in images.groupby("domain"):
        domain = str(name)
        models = _models_by_fitness(study, domain)
        if not models:
            continue
        if not _covers_domain(models[0], domain):
            able = [x.id for x in models if x.folder.has_weights() and not x.record.is_live]
            to_extend += able[:1]
        model = max(models, key=lambda x: (_covers_domain(x, domain), len(_features(x, domain))))
        files = _features(model, domain)
        measured = [
            image for file in files.values() for image in memo.read(file, read_features).ids
        ]
        rows = rows[rows["id"].isin(measured)].sort_values("id")
        if rows["label"].nunique() > 1:
            found.append(_doubted_rows(study.cache, tuple(files.values()), rows))
            checked += len(rows)
            if model.spec.ratio is None and "train" in files:
                memorised.append(domain)
    doubted = pd.concat(found) if found else pd.DataFrame(columns=_DOUBTED_COLUMNS)
    doubted = doubted.sort_values("doubt", ascending=False, kind="stable", ignore_index=True)
    rest = None
    if to_extend:
        learners = tuple(dict.fromkeys(to_extend))
        rest = ExtendRequest(study=study.name, learner=learners, no_circuits=True, audit=True)
    return LabelAudit(doubted, checked, len(images), memorised, rest)


def labels_sentence(audit: LabelAudit) -> Markup:
    """Return what `audit_labels` found, in words."""
    if not audit.checked:
        return markup("Labels are checked by a model's features, and none are measured yet.")
    checked = counted(audit.checked, "label")
    if audit.doubted.empty:
        parts = [markup("None of {} looks wrong.", checked)]
    else:
        template = "The model doubts <b>{}</b> of {}: each is wrong, or its image is hard."
        parts = [markup(template, len(audit.doubted), checked)]
    if audit.checked < audit.labelled:
        parts.append(markup("{} more are not checked.", audit.labelled - audit.checked))
    if audit.memorised:
        template = (
            "The model was fine-tuned on {}, and may have learnt wrong labels there by heart."
        )
        parts.append(markup(template, listed(audit.memorised)))
    return joined(parts)


def _models_by_fitness(study: StudyReader, domain: str) -> list[Learner]:
    """Return the models that can check a domain's labels, the fittest first.

    That one has all its features, could not learn its labels by heart, and is the most accurate.
    """
    merits = {}
    for each in study.learners:
        if domain in each.domains and not each.record.repaired:
            with suppress(Undefined):
                is_fair = each.spec.ratio is not None or not each.has_seen(domain)
                merits[each] = _covers_domain(each, domain), is_fair, each.source_accuracy()
    return sorted(merits, key=lambda each: merits[each], reverse=True)


def _features(learner: Learner, domain: str) -> dict[str, Stamp]:
    """Return a model's files of features of a domain, by split."""
    return {
        what.images.split: stamp
        for what, stamp in learner.files.items()
        if what.kind == "features" and what.images.domain == domain and not what.images.shift
    }


def _covers_domain(learner: Learner, domain: str) -> bool:
    return any(split in ("all", "train") for split in _features(learner, domain))


def _doubted_rows(
    cache: DerivedCache, files: tuple[Stamp, ...], rows: pd.DataFrame
) -> pd.DataFrame:
    # Copies of a file would vouch for each other's label.
    distinct = rows.drop_duplicates(["id", "label"])[["id", "label"]]
    labels, classes = pd.factorize(distinct["label"], sort=True)
    found = _stored_doubt(cache, files, distinct["id"].to_numpy(np.int64), labels)
    judged = distinct.assign(likely=classes[found["likely"]], doubt=found["doubt"].astype(float))
    return rows.merge(judged[found["doubted"]], on=["id", "label"])[_DOUBTED_COLUMNS]


@cached(disk=True)
def _stored_doubt(
    _: DerivedCache, files: tuple[Stamp, ...], ids: NDArray[np.int64], labels: NDArray[np.int64]
) -> Arrays:
    stored = [memo.read(file, read_features) for file in files]
    features = np.empty((len(ids), stored[0].weight.shape[1]), np.float32)
    for each in stored:
        here = np.isin(ids, each.ids)
        features[here] = each.of(ids[here])
    return label_doubt(features, labels)._asdict()
