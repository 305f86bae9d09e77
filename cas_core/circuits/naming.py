"""Names for concepts, a search among them, and the mark of a possible shortcut. All are ours.

1. A concept's best crops are split into two halves, and SigLIP embeds each crop. The embedding of
   crops in general is subtracted from each half's mean.
2. The candidates are the words that fit the first half nearly as well as the best word does.
3. They are ranked by how well they set the concept apart from its class's other concepts, or every
   concept of elephants would be "tusks". A class's own name comes last.
4. The first few are checked on the second half, which did not choose them. The name is the first
   that is a candidate there too. If none is, the concept has no name.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.head_units import HeadUnits
from cas_core.circuits.vocabulary import (
    Vocabulary,
    background_words,
    embedded,
    shipped_vocabulary,
    vocabulary_of,
)
from cas_core.errors import Undefined
from cas_core.settings.names import normalise
from cas_core.study.concepts import Concepts, concepts_of
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

_APART = 0.5  # how much a word loses for fitting the class's other concepts too
_TRIES = 3  # candidates that are checked. Among many, one would pass by chance
_NEARLY = 0.75  # of the best word's likeness. Below that come its neighbours: a vest for a backpack
_SEARCHED = 0.5  # the same for a search, which shows its pictures and so can be generous
_TELLING_WORDS = 3  # that say what kind of thing a concept is
_LEANS = 0.1  # a class leans on a concept that gives it this share of its support


def concept_names(study: StudyReader, learner: Learner, domain: str) -> dict[str, str]:
    """Return the name of each concept that has one, by the concept's id."""
    concepts = concepts_of(study, learner, domain)
    if not concepts.is_named:
        return {}
    embeddings, owners = concepts.measured["embeddings"], _owners(learner, concepts)
    names = names_of(embeddings, owners, vocabulary_of(study.workspace), learner.classes)
    return {unit: name for unit, name in zip(concepts.ids, names, strict=True) if name}


def names_of(
    embeddings: NDArray[np.floating],
    owners: NDArray[np.intp],
    vocabulary: Vocabulary,
    classes: Sequence[str],
) -> list[str | None]:
    """Return each concept's name, or None where the check fails.

    `embeddings` [2, M, e] are the means of the two halves of each concept's crops, and are NaN for
    a concept with too few. Concepts with the same one of `owners` [M] belong to one class.
    """
    choosing, checking = _contrasts(embeddings) @ vocabulary.embeddings.T
    siblings = (owners[:, None] == owners) & ~np.eye(len(owners), dtype=bool)
    shared = siblings @ choosing / np.maximum(siblings.sum(axis=1, keepdims=True), 1)
    taken = {_bare(name) for name in classes}
    is_class = np.array([_bare(word) in taken for word in vocabulary.words])
    apart, names = choosing - _APART * shared.clip(min=0), []
    for scores, fits, holds in zip(apart, _fitting(choosing), _fitting(checking), strict=True):
        candidates = sorted(np.flatnonzero(fits), key=lambda word: -scores[word])
        tried = [word for word in candidates if not is_class[word]][:_TRIES]
        tried += [word for word in candidates if is_class[word]][:1]
        word = next((word for word in tried if holds[word]), None)
        name = None if word is None else vocabulary.words[word]
        names.append(f"the look of {name}" if name and is_class[word] else name)
    return names


def _contrasts(embeddings: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return the embeddings less that of crops in general, and 0 for a concept without crops."""
    halves = embeddings.astype(np.float32)
    return np.nan_to_num(halves - np.nanmean(halves, axis=(0, 1)))


def _fitting(likeness: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Return which words [M, words] fit each concept nearly as well as its best."""
    return (likeness > 0) & (likeness >= _NEARLY * likeness.max(axis=1, keepdims=True))


def _bare(word: str) -> str:
    return normalise(word).removeprefix("a_").removeprefix("an_").removesuffix("s")


def _owners(learner: Learner, concepts: Concepts) -> NDArray[np.intp]:
    """Return the class on whose source images each concept is strongest."""
    sums = np.zeros((len(learner.classes), len(concepts.ids)))
    counts = np.zeros(len(learner.classes))
    for source in learner.fold.sources:
        predictions = learner.predictions(source)
        rows = concepts.rows_of(source, predictions.ids)
        labels = predictions.labels[rows >= 0]
        np.add.at(sums, labels, concepts.measured["values"][rows[rows >= 0]])
        np.add.at(counts, labels, 1)
    return (sums / np.maximum(counts, 1)[:, None]).argmax(axis=0)


def search(study: StudyReader, concepts: Concepts, phrase: str) -> list[int]:
    """Return the numbers of the head's concepts that look like a phrase, the most alike first."""
    if not concepts.is_named:
        raise Undefined("A search needs the concepts' crops to be embedded, as naming does.")
    contrasts = _contrasts(concepts.measured["embeddings"]).mean(axis=0)[concepts.head]
    score = contrasts @ embedded(study.workspace, [phrase])[0]
    best = (contrasts @ shipped_vocabulary().embeddings.T).max(axis=1)
    matches = score > _SEARCHED * np.abs(best)
    return [number for number in np.argsort(-score).tolist() if matches[number]]


def leaning(head: HeadUnits) -> NDArray[np.bool_]:
    """Return whether each class leans on each unit in the sources, [c, m]."""
    support = head.support.clip(min=0)
    return (support > 0) & (support >= _LEANS * support.sum(axis=1, keepdims=True))


def shortcuts(concepts: Concepts, head: HeadUnits) -> NDArray[np.bool_]:
    """Return whether each of the head's concepts supports a class, and lies on the background.

    It must fire more in the outer quarter of each side than in the middle. So may a wheel or a
    foot, and so one of the words most like its crops must also be one for a background or a mark.
    """
    on_background = concepts.measured["border"] > concepts.measured["middle"]
    if concepts.is_named:
        words, embeddings = shipped_vocabulary()
        scores = _contrasts(concepts.measured["embeddings"]).mean(axis=0) @ embeddings.T
        best = np.argsort(-scores, axis=1)[:, :_TELLING_WORDS]
        on_background &= np.isin(words, list(background_words()))[best].any(axis=1)
    return leaning(head).any(axis=0) & on_background[concepts.head]
