"""Names for concepts, a search among them, and the mark of a possible shortcut. All are ours.

1. A concept's crops are those of the pool in which it is strongest. Every third is kept back.
2. A word's fit is its mean likeness to the others, less half of its deviation among them. So a word
   must suit them all: "a face", and not "a beard".
3. The candidates fit nearly as well as the best word. Where that is a class's own name, they are
   only parts, surfaces and marks: a giraffe is also much like a cheetah.
4. They are ranked by how well they set the concept apart from its class's other concepts.
5. The first few, and then the best word, are checked on the crops that were kept back. The name is
   the first that fits there too, and clearly better than on other crops. Else there is no name.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.head_units import HeadUnits
from cas_core.circuits.vocabulary import (
    MARKS,
    PARTS,
    SCENERY,
    SURFACES,
    Vocabulary,
    embedded,
    shipped_vocabulary,
    vocabulary_of,
)
from cas_core.errors import Undefined
from cas_core.metrics import Floats, Matrix
from cas_core.settings.names import normalise
from cas_core.study.concepts import Concepts, concepts_of
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

NAMING_CROPS, _FEWEST_CROPS = 8, 3
_STRONG = 0.45  # of a concept's largest value. Weaker crops mostly show something else
# The share of a word's likeness to crops in general that is discounted. With all of it, the best
# words are those that are most unusual in the data, and not those that are true.
_USUAL = 0.25
_APART = 0.5  # how much a word loses for fitting the class's other concepts too
_TRIES = 3  # candidates that are checked. Among many, one would pass by chance
# On a scale from the median word's fit to the best word's. Below come a word's neighbours, such as
# a vest for a backpack. A search shows its pictures, and so can be generous.
_CANDIDATE, _FITS, _FOUND = 0.8, 0.7, 0.6
_TELLING_WORDS = 3  # that say what kind of thing a concept is
_LEANS = 0.1  # a class leans on a concept that gives it this share of its support


def concept_names(study: StudyReader, learner: Learner, domain: str) -> dict[str, str]:
    """Return the name of each concept that has one, by the concept's id."""
    concepts = concepts_of(study, learner, domain)
    if not concepts.is_named:
        return {}
    vocabulary, measured = vocabulary_of(study.workspace), concepts.measured
    likeness = _likeness(concepts, vocabulary.embeddings)
    owners = _owners(learner, concepts)
    names = names_of(likeness, measured["strengths"], owners, vocabulary, learner.classes)
    return {unit: name for unit, name in zip(concepts.ids, names, strict=True) if name}


def names_of(
    likeness: Floats,
    strengths: Floats,
    owners: NDArray[np.intp],
    vocabulary: Vocabulary,
    classes: Sequence[str],
) -> list[str | None]:
    """Return each concept's name, or None where the check fails.

    Each of P crops has a `likeness` [P, words] to each word, and each concept has `strengths`
    [P, M] in them. Concepts with the same one of `owners` [M] belong to one class.
    """
    taken = {_bare(name) for name in classes}
    is_class = np.array([_bare(word) in taken for word in vocabulary.words])
    is_detail, is_mark = vocabulary.among(PARTS + SURFACES), vocabulary.among(MARKS)
    crops, usual = [_own_crops(each) for each in strengths.T], likeness.mean(axis=0)
    spread = likeness.std(axis=0)
    names: list[str | None] = [None] * len(crops)
    for concept, own in enumerate(crops):
        if len(own) < _FEWEST_CROPS:
            continue
        choosing, checking = np.delete(own, slice(1, None, 3)), own[1::3]
        fit = _fit(likeness[choosing])
        best, nearness = int(fit.argmax()), _nearness(fit)
        is_candidate = nearness >= _CANDIDATE
        if is_class[best]:
            is_candidate = (is_candidate & is_mark) | (is_detail & (nearness >= _FITS))
        of_class = [crops[each] for each in np.flatnonzero(owners == owners[concept])]
        others = np.setdiff1d(np.concatenate(of_class), own)
        if len(others):
            fit = fit - _APART * (likeness[others].mean(axis=0) - usual).clip(min=0)
        candidates = np.flatnonzero(is_candidate & ~is_class)
        tried = [*candidates[np.argsort(-fit[candidates])][:_TRIES], best]
        checked = likeness[checking].mean(axis=0)
        holds = (_nearness(checked) >= _FITS) & (checked > usual + spread / 2)
        word = next((each for each in tried if holds[each]), None)
        if word is not None:
            name = vocabulary.words[word]
            names[concept] = f"the look of {name}" if is_class[word] else name
    return names


def _likeness(concepts: Concepts, words: Floats) -> Floats:
    """Return how like each of the pool's crops is to each of the embedded `words`."""
    cosines = concepts.measured["embeddings"].astype(np.float32) @ words.T
    return cosines - _USUAL * cosines.mean(axis=0)


def _own_crops(strengths: Floats) -> NDArray[np.intp]:
    """Return the pool's crops in which one concept is strong, the strongest first."""
    crops = np.argsort(-strengths, kind="stable")[:NAMING_CROPS]
    return crops[strengths[crops] >= _STRONG]


def _fit(likeness: Floats) -> Floats:
    return likeness.mean(axis=0) - likeness.std(axis=0) / 2


def _nearness(fit: Floats) -> Floats:
    """Return the words' fit on a scale from 0 for the median word to 1 for the best."""
    above = fit - np.median(fit)
    return above / (above.max() or 1)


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


def _head_fits(concepts: Concepts, likeness: Floats) -> dict[int, Floats]:
    """Return the words' fit to each of the head's concepts that has a crop, by its number."""
    crops = map(_own_crops, concepts.measured["strengths"].T[concepts.head])
    return {number: _fit(likeness[own]) for number, own in enumerate(crops) if len(own)}


def search(study: StudyReader, concepts: Concepts, phrase: str) -> list[int]:
    """Return the numbers of the head's concepts that look like a phrase, the most alike first."""
    if not concepts.is_named:
        raise Undefined("A search needs the concepts' crops to be embedded, as naming does.")
    words = np.vstack([shipped_vocabulary().embeddings, embedded(study.workspace, [phrase])])
    likeness = _likeness(concepts, words)
    fits, usual = _head_fits(concepts, likeness), likeness[:, -1].mean()
    found = [x for x, fit in fits.items() if _nearness(fit)[-1] >= _FOUND and fit[-1] > usual]
    return sorted(found, key=lambda number: -fits[number][-1])


def reliance(head: HeadUnits) -> Matrix:
    """Return each unit's share of each class's support, [c, m]. A unit's absence does not count."""
    support = head.support.clip(min=0) * (head.weight > 0)
    return support / support.sum(axis=1, keepdims=True).clip(min=1e-12)


def leaning(head: HeadUnits) -> NDArray[np.bool_]:
    """Return whether each class leans on each unit in the sources, [c, m]."""
    return reliance(head) >= _LEANS


def shortcuts(concepts: Concepts, head: HeadUnits) -> NDArray[np.bool_]:
    """Return whether each of the head's concepts supports a class, and is not of the object."""
    return leaning(head).any(axis=0) & _is_background(concepts)


@lru_cache(maxsize=4)
def _is_background(concepts: Concepts) -> NDArray[np.bool_]:
    """Return whether each of the head's concepts is a mark on the image, or its background.

    A background lies on the border. So may a wheel or a foot, and so one of the words that fit it
    best must also be for scenery or a surface. A mark, such as a watermark, may lie anywhere.
    """
    on_border = concepts.measured["on_border"][concepts.head]
    if not concepts.is_named:
        return on_border
    vocabulary, found = shipped_vocabulary(), np.zeros_like(on_border)
    is_mark, is_ground = vocabulary.among(MARKS), vocabulary.among(MARKS + SCENERY + SURFACES)
    for number, fit in _head_fits(concepts, _likeness(concepts, vocabulary.embeddings)).items():
        best = np.argsort(-fit)[:_TELLING_WORDS]
        found[number] = is_mark[best[0]] or (on_border[number] and is_ground[best].any())
    return found
