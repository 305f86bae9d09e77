"""Which of a study's images the references see, and their judgement of a domain.

References are slow, so they see a sample of the sources and, of a large domain, a sample too. Image
ids are hashes, so the lowest ids are a fair draw, and they stay much the same as a folder grows.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cas_core.data.splits import image_set, rows_of, validation_rows
from cas_core.errors import Undefined
from cas_core.estimates.judge import Judgement, ReferenceFeatures, judge
from cas_core.metrics import Integers
from cas_core.settings.base import key_of
from cas_core.study import memo
from cas_core.study.cache import DerivedCache
from cas_core.study.files import Arrays
from cas_core.study.learner import Learner
from cas_core.study.memo import Stamp, cached
from cas_core.study.reader import StudyReader
from cas_core.study.references import (
    ReferenceRecord,
    features_path,
    read_image_features,
    reference_paths,
)

CLASS_NAMES = ""  # stands for a domain, in the file that holds the features of the classes' names

# Of the sources together: a probe gains little from more. Many classes get this many each.
_SOURCE_IMAGES, _SOURCE_IMAGES_A_CLASS = 400, 8
# Of a new domain: the draw of these then adds under three points to an interval.
_NEW_IMAGES, _NEW_IMAGES_A_CLASS = 1000, 15


class NotJudged(Undefined):
    """The references have not seen the images that a judgement needs."""


class _ReferenceFiles(NamedTuple):
    sources: tuple[Stamp, ...]
    images: Stamp
    names: Stamp | None


@cached()
def files_of(study: StudyReader, learner: Learner, domain: str | None) -> pd.DataFrame:
    """Return the catalog's rows in the order of the predictions; with no domain, the sources'."""
    catalog, fold = study.catalog(study.catalog_of(learner, domain)), learner.fold
    if domain is None:
        return validation_rows(catalog, fold)
    return rows_of(catalog, fold, image_set(fold, domain))


def judged_ids(learner: Learner, ids: Integers) -> Integers:
    """Return those of a domain's images that the references judge, by rising id."""
    return np.unique(ids)[: max(_NEW_IMAGES, _NEW_IMAGES_A_CLASS * len(learner.classes))]


def name_id(name: str) -> int:
    """Return the id that a class's name is stored under, as if it were an image."""
    return int(key_of(name)[:15], 16)


@cached()
def source_sample(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    """Return the labelled rows that the probes are fitted to, with each class's number `y`.

    For an assessed domain they come from the sources of every fold of the model's data, so that one
    judge compares all models. A domain that every fold holds out is never among them.
    """
    record, sources = study.catalog_of(learner), set(learner.fold.sources)
    if domain not in record.domains:
        alike = [x for x in study.folds if (x.catalog, x.classes) == (record, learner.classes)]
        sources.update(*(fold.sources for fold in alike))
    rows = study.catalog(record).images
    rows = rows[rows["domain"].isin(sources) & rows["label"].isin(learner.classes)]
    rows = rows[rows["split"] != "test"].drop_duplicates("id").sort_values("id")
    # Within a class the domains take turns, so that a large one does not crowd out the others.
    turns = rows.groupby(["domain", "label"]).cumcount().sort_values(kind="stable")
    most = max(_SOURCE_IMAGES // len(learner.classes), _SOURCE_IMAGES_A_CLASS)
    rows = rows.loc[turns.index].groupby("label").head(most).sort_values("domain", kind="stable")
    return rows.assign(y=rows["label"].map(learner.classes.index))


def is_judged(study: StudyReader, learner: Learner, domain: str) -> bool:
    """Return whether the references have seen all that they need to judge a domain."""
    with suppress(Undefined):
        return bool(_reference_files(study, learner, domain))
    return False


def judgement_of(
    study: StudyReader, learner: Learner, domain: str, labels: Integers | None = None
) -> Judgement:
    """Return the judgement of a domain's `judged_ids`, helped by any `labels` of those images."""
    files = _reference_files(study, learner, domain)
    ids, rows = (
        judged_ids(learner, learner.predictions(domain).ids),
        source_sample(study, learner, domain),
    )
    sources = tuple(some["id"].to_numpy() for _, some in rows.groupby("domain"))
    arrays = _judged(
        study.cache, files, sources, rows["y"].to_numpy(), ids, learner.classes, labels
    )
    return Judgement(
        probabilities=arrays["probabilities"],
        unknown=arrays["unknown"],
        clear=arrays["clear"],
        answers=arrays["answers"],
        disagreement=arrays["disagreement"].item(),
        median_vote=arrays["median_vote"].item(),
    )


@cached()
def _reference_files(study: StudyReader, learner: Learner, domain: str) -> list[_ReferenceFiles]:
    ids = judged_ids(learner, learner.predictions(domain).ids)
    if not len(ids):
        raise Undefined(f"{domain!r} has no image of a class that the model knows.")
    lost = ", or their features are lost" if reference_paths(study.folder) else ""
    unseen = NotJudged(f"The references have not seen the images of {domain!r}{lost}.")
    if not study.references:
        raise unseen

    def holding(reference: ReferenceRecord, name: str, wanted: ArrayLike) -> Stamp:
        path = features_path(study.folder, reference, name)
        with suppress(FileNotFoundError, Undefined):  # a damaged file is measured again
            stamp = Stamp.of(path)
            if np.isin(wanted, memo.read(stamp, read_image_features).ids).all():
                return stamp
        raise unseen

    sources = source_sample(study, learner, domain).groupby("domain")["id"]
    name_ids = [name_id(name) for name in learner.classes]
    return [
        _ReferenceFiles(
            sources=tuple(holding(reference, str(name), some) for name, some in sources),
            images=holding(reference, domain, ids),
            names=holding(reference, CLASS_NAMES, name_ids) if reference.reads_text else None,
        )
        for reference in study.references
    ]


@cached(disk=True)
def _judged(
    _: DerivedCache,
    files: list[_ReferenceFiles],
    source_ids: tuple[Integers, ...],
    source_labels: Integers,
    ids: Integers,
    classes: tuple[str, ...],
    labels: Integers | None,
) -> Arrays:
    def read(file: Stamp, wanted: Integers) -> np.ndarray:
        return memo.read(file, read_image_features).of(wanted)

    name_ids = np.array([name_id(name) for name in classes])
    references = [
        ReferenceFeatures(
            sources=np.concatenate(list(map(read, each.sources, source_ids))),
            images=read(each.images, ids),
            names=read(each.names, name_ids) if each.names else None,
        )
        for each in files
    ]
    judgement = judge(references, source_labels, len(classes), labels)
    return {name: np.atleast_1d(value) for name, value in judgement._asdict().items()}
