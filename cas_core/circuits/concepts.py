"""Learns a model's concepts for a new domain, on request, and keeps them with the study.

1. A worker factorises each layer on a sample of the sources' and the new domain's images.
2. It measures every concept on each image: its value, and where it peaks.
3. A pool of crops is chosen, in which the concepts that move the logits most get most places.
   SigLIP is nearly all of the cost, so every concept of every layer shares this one pool.
4. SigLIP embeds the pool, and `naming.py` names each concept from the crops where it is strong.

Each step is sent in batches, so that a progress bar can follow. Without SigLIP the concepts are
kept all the same, with no names.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.crops import concept_pixels
from cas_core.circuits.explanation import Explanation, explanation
from cas_core.circuits.head_units import HeadKind, UnitValues, most_images
from cas_core.circuits.naming import NAMING_CROPS
from cas_core.errors import CasError, Undefined
from cas_core.metrics import Matrix
from cas_core.settings.names import choose
from cas_core.settings.plugins import lacking_factory
from cas_core.settings.tasks import EmbedCrops, FitConcepts, KnockOutConcept, MeasureConcepts
from cas_core.study.concepts import (
    CROP_SIDE,
    PLACES,
    Concepts,
    Floats,
    Place,
    concepts_of,
    concepts_path,
    write_concepts,
)
from cas_core.study.effects import parse_unit
from cas_core.study.files import Arrays
from cas_core.study.learner import Learner
from cas_core.study.progress import progress_bar
from cas_core.study.reader import StudyReader
from cas_core.workers import address_of, ask, ask_about

Item = TypeVar("Item")
StageProgress = Callable[[str, float], None]  # hears a stage, and the share that is done

NAMES_VARIABLE = "CAS_CONCEPT_NAMES"  # set it to 0, and SigLIP is neither fetched nor run
_FITTED_IMAGES = 600  # half of them from the new domain
_IMAGES_A_REQUEST, _CROPS_A_REQUEST = 256, 32
_POOL = 256  # crops, which take SigLIP half a minute on two cores
_NAMING_STARTS = 0.4  # the share of the work that comes before it


def why_not_learnable(study: StudyReader, learner: Learner, domain: str) -> str | None:
    """Return why a model's concepts cannot be learned here, or None if they can."""
    if not learner.folder.has_weights():
        return "Concepts need the model's weights, and the study holds none."
    try:
        for name in (None, domain):
            study.image_root(study.catalog_of(learner, name))
    except CasError:
        return "Concepts need the images, and these are not at hand."
    return lacking_factory(learner.spec.build) or None


def wants_names() -> bool:
    """Return whether concepts are to be named."""
    return os.environ.get(NAMES_VARIABLE) != "0"


def learn_concepts(
    study: StudyReader, learner: Learner, domain: str, progress: StageProgress
) -> str | None:
    """Learn and name a model's concepts, as far as that is not done. Return why names failed."""
    path = concepts_path(study, learner, domain)
    try:
        concepts = concepts_of(study, learner, domain)
    except Undefined:  # there is no file, or a damaged one
        concepts = _measured(study, learner, domain, progress)
        write_concepts(path, concepts)
    if wants_names() and not concepts.is_named:
        try:
            write_concepts(path, _with_embeddings(study, learner, concepts, progress))
        except CasError as error:
            return str(error)
    return None


def explained_in(found: Explanation, units: str | None) -> tuple[Explanation, str | None]:
    """Return an explanation in the units that a user names, with a remark if anything is lacking.

    By default they are concepts where those can be had. They are learned first if need be.
    """
    study, learner, domain = found.study, found.learner, found.domain
    kind: Any = units and choose("kind of unit", units, get_args(HeadKind))
    remark = None
    if kind != "backbone":
        try:
            with progress_bar() as progress:
                remark = learn_concepts(study, learner, domain, progress)
        except (CasError, OSError) as error:
            if kind:
                raise
            remark = f"{error} Channels stand in for them."
    return explanation(study, learner, domain, found.cls, kind), remark


def recalls_without_unit(
    found: Explanation,
    unit: str,
    images: UnitValues,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
) -> Matrix:
    """Return each class's recall without one of the head's units, or a concept of any site.

    An earlier site's concept needs the network. `track` wraps its batches, for a progress bar.
    """
    if found.concepts is None or unit in found.head.ids:
        return found.recalls_without(images, np.array([found.head.ids.index(unit)]))
    model, fitted = address_of(found.study, found.learner), found.concepts.fitted
    concept, logits = parse_unit(found.concepts.layers, unit), images.logits.copy()
    batches = [
        (domain, list(rows))
        for domain in np.unique(images.domains).tolist()
        for rows in _batches(np.flatnonzero(images.domains == domain).tolist(), _IMAGES_A_REQUEST)
    ]
    for domain, rows in track(batches):
        request = KnockOutConcept(model, fitted, concept, domain, images.ids[rows].tolist())
        logits[rows] -= ask_about(found.learner, request)["falls"]
    return replace(images, answers=logits.argmax(axis=1)).recall


def _measured(
    study: StudyReader, learner: Learner, domain: str, progress: StageProgress
) -> Concepts:
    reason = why_not_learnable(study, learner, domain)
    if reason:
        raise Undefined(reason)
    model, sources = address_of(study, learner), learner.fold.sources
    ids = {name: _image_ids(study, learner, name) for name in (*sources, domain)}
    progress("Learning the concepts", 0)
    sample = {name: ids[name][: _FITTED_IMAGES // 2 // len(sources)] for name in sources}
    sites, fitted = ask(FitConcepts(model, sample | {domain: ids[domain][: _FITTED_IMAGES // 2]}))

    batches = [(name, batch) for name in ids for batch in _batches(ids[name], _IMAGES_A_REQUEST)]
    answers = []
    for done, (name, batch) in enumerate(batches):
        progress("Measuring them on each image", _NAMING_STARTS * (1 + done / len(batches)) / 2)
        answers.append(ask(MeasureConcepts(model, fitted, name, list(batch))))
    values, places = (np.concatenate([x[name] for x in answers]) for name in ("values", "places"))
    measured = {
        "ids": np.concatenate(list(ids.values())),
        "domain": np.repeat(np.arange(len(ids)), [len(each) for each in ids.values()]),
        "values": values,
    }
    return Concepts(sites, list(ids), fitted, measured | located(values, places, fitted["weight"]))


def located(values: Floats, places: Floats, weight: Floats) -> Arrays:
    """Return where concepts lie, and the pool of crops, from their means in `places` [n, M, p].

    A concept is on the border if it is weaker in the middle, on the images that have it most. Its
    crops are then the small ones along the edge.
    """
    middle = places[:, :, PLACES.index(Place(0.25, 0.25))]
    on_border = ((values - middle) * values).sum(axis=0) > 0
    is_small = np.array([place.side < CROP_SIDE for place in PLACES])
    eligible = np.where(on_border[:, None] == is_small, places, -1)
    peaks, largest = eligible.argmax(axis=2).astype(np.uint8), eligible.max(axis=(0, 2))
    crops = _pool_of_crops(values, peaks, weight)
    strengths = places[crops[:, 0], :, crops[:, 1]] / np.where(largest > 0, largest, 1)
    return {"on_border": on_border, "peaks": peaks, "crops": crops, "strengths": strengths}


def _image_ids(study: StudyReader, learner: Learner, domain: str) -> list[int]:
    """Return the images to measure: those with predictions and, if those are few, training images.

    A source's few validation images may not show a cue that the model learned from the rest.
    """
    predicted = np.unique(learner.predictions(domain).ids)[: most_images(learner)]
    images = study.catalog(study.catalog_of(learner, domain)).images
    is_known = (images["domain"] == domain) & images["label"].isin(learner.classes)
    others = np.setdiff1d(images["id"][is_known], predicted)
    wanted = _FITTED_IMAGES // 2 // len(learner.fold.sources) - len(predicted)
    return [*predicted.tolist(), *others[: max(wanted, 0)].tolist()]


def _pool_of_crops(values: Floats, peaks: NDArray[np.uint8], weight: Floats) -> NDArray[np.int64]:
    """Return the row and place [P, 2] of the best crops of the head's concepts, which come last.

    Places are shared out as seats are by d'Hondt's rule. A concept's votes are how far it moves
    the logits from image to image, through the head's `weight` [c, m].
    """
    values, peaks = values[:, -weight.shape[1] :], peaks[:, -weight.shape[1] :]
    votes = values.std(axis=0) * weight.std(axis=0)
    best = np.argsort(-values, axis=0, kind="stable")[:NAMING_CROPS]
    quotients = votes / np.arange(1, len(best) + 1)[:, None]
    seats, concepts = np.unravel_index(np.argsort(-quotients, None, "stable"), best.shape)
    rows = best[seats, concepts]
    distinct = dict.fromkeys(zip(rows.tolist(), peaks[rows, concepts].tolist(), strict=True))
    return np.array(sorted(list(distinct)[:_POOL]))


def _with_embeddings(
    study: StudyReader, learner: Learner, concepts: Concepts, progress: StageProgress
) -> Concepts:
    batches, answers = list(_batches(concepts.measured["crops"].tolist(), _CROPS_A_REQUEST)), []
    for done, batch in enumerate(batches):
        progress("Naming them", _NAMING_STARTS + (1 - _NAMING_STARTS) * done / len(batches))
        pixels = np.stack(concept_pixels(study, learner, concepts, batch))
        answers.append(ask(EmbedCrops(pixels))["embeddings"])
    embeddings = np.concatenate(answers).astype(np.float16)
    return replace(concepts, measured=concepts.measured | {"embeddings": embeddings})


def _batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
