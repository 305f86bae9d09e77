"""Which of a study's images the references see, and their judgement of a domain.

References are slow, so they see a sample of the sources and, of a large domain, a sample too. Image
ids are hashes, so the lowest ids are a fair draw, and they stay much the same as a folder grows.

They see ever larger samples. The first give provisional answers, which only a run's progress shows.
The judgement is that of the first sample that is large enough, and whose interval has settled.
"""

from collections.abc import Sequence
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
_PROVISIONAL_IMAGES = (32, 120)  # new ones, each time with about as many of the sources
_FEWEST_SOURCE_IMAGES_A_CLASS = 3


class NotJudged(Undefined):
    """The references have not seen the images that a judgement needs."""


class ReferenceSample(NamedTuple):
    """The images of one judgement."""

    sources: pd.DataFrame  # the catalog's rows, by domain, with each class's number `y`
    ids: Integers  # of the new images, rising
    is_provisional: bool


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


@cached()
def reference_samples(study: StudyReader, learner: Learner, domain: str) -> list[ReferenceSample]:
    """Return the growing samples in which the references see a domain and its sources."""
    classes, sources = len(learner.classes), _source_rows(study, learner, domain)
    most = max(_NEW_IMAGES, _NEW_IMAGES_A_CLASS * classes)
    ids = np.unique(learner.predictions(domain).ids)[:most]

    def sample(images: int, sources_a_class: int, is_provisional: bool) -> ReferenceSample:
        rows = sources.groupby("y").head(sources_a_class).sort_values("domain", kind="stable")
        return ReferenceSample(rows, ids[:images], is_provisional)

    a_class = max(_SOURCE_IMAGES // classes, _SOURCE_IMAGES_A_CLASS)
    samples = [
        sample(images, max(images // classes, _FEWEST_SOURCE_IMAGES_A_CLASS), True)
        for images in _PROVISIONAL_IMAGES
    ]
    if len(ids) == most:
        samples.append(sample(most // 2, a_class, False))
    return [*samples, sample(most, a_class, False)]


def judged_ids(study: StudyReader, learner: Learner, domain: str) -> Integers:
    """Return those of a domain's images that the references judge, by rising id."""
    return _judged_sample(study, learner, domain).ids


def name_id(name: str) -> int:
    """Return the id that a class's name is stored under, as if it were an image."""
    return int(key_of(name)[:15], 16)


def is_judged(study: StudyReader, learner: Learner, domain: str) -> bool:
    """Return whether the references have seen all that they need to judge a domain."""
    with suppress(Undefined):
        sample = _judged_sample(study, learner, domain)
        return bool(_reference_files(study, study.references, learner, domain, sample))
    return False


def judgement_of(
    study: StudyReader, learner: Learner, domain: str, labels: Integers | None = None
) -> Judgement:
    """Return the judgement of a domain's `judged_ids`, helped by any `labels` of those images."""
    sample = _judged_sample(study, learner, domain)
    return judge_sample(study, study.references, learner, domain, sample, labels)


def judge_sample(
    study: StudyReader,
    references: Sequence[ReferenceRecord],
    learner: Learner,
    domain: str,
    sample: ReferenceSample,
    labels: Integers | None = None,
) -> Judgement:
    """Return these references' judgement of a sample, or raise `NotJudged`."""
    files = _reference_files(study, references, learner, domain, sample)
    sources = tuple(some["id"].to_numpy() for _, some in sample.sources.groupby("domain"))
    source_labels = sample.sources["y"].to_numpy()
    arrays = _judged(
        study.cache, files, sources, source_labels, sample.ids, learner.classes, labels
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
def _judged_sample(study: StudyReader, learner: Learner, domain: str) -> ReferenceSample:
    *smaller, whole = (x for x in reference_samples(study, learner, domain) if not x.is_provisional)
    for sample in smaller:
        with suppress(NotJudged):
            if judge_sample(study, study.references, learner, domain, sample).is_settled:
                return sample
    return whole


def _source_rows(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    """Return the labelled rows that probes may be fitted to, in the order in which they are taken.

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
    return rows.loc[turns.index].assign(y=rows["label"].map(learner.classes.index))


def _reference_files(
    study: StudyReader,
    references: Sequence[ReferenceRecord],
    learner: Learner,
    domain: str,
    sample: ReferenceSample,
) -> list[_ReferenceFiles]:
    if not len(sample.ids):
        raise Undefined(f"{domain!r} has no image of a class that the model knows.")
    if not references:
        raise _not_judged(study, domain)

    def holding(reference: ReferenceRecord, name: str, wanted: ArrayLike) -> Stamp:
        path = features_path(study.folder, reference, name)
        with suppress(FileNotFoundError, Undefined):  # a damaged file is measured again
            stamp = Stamp.of(path)
            if np.isin(wanted, memo.read(stamp, read_image_features).ids).all():
                return stamp
        raise _not_judged(study, domain)

    sources = sample.sources.groupby("domain")["id"]
    name_ids = [name_id(name) for name in learner.classes]
    return [
        _ReferenceFiles(
            sources=tuple(holding(reference, str(name), some) for name, some in sources),
            images=holding(reference, domain, sample.ids),
            names=holding(reference, CLASS_NAMES, name_ids) if reference.reads_text else None,
        )
        for reference in references
    ]


def _not_judged(study: StudyReader, domain: str) -> NotJudged:
    lost = ", or their features are lost" if reference_paths(study.folder) else ""
    return NotJudged(f"The references have not seen the images of {domain!r}{lost}.")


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
