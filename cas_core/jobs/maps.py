"""Attention maps without torch: from the derived cache, or else from the warm worker."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from cas_core.analysis.attention.gallery import Picture, partners, pixels_of
from cas_core.analysis.attention.map_columns import LAYER_CAM, Column
from cas_core.analysis.attention.map_sheet import Cell, Sheet, cells_of
from cas_core.data.shifts import Pixels
from cas_core.errors import Undefined
from cas_core.jobs.execution.warm import ask
from cas_core.metrics.attention import Attention, Deletion
from cas_core.spec.plugins.factories import lacking_factory
from cas_core.store.derived import DerivedCache
from cas_core.store.files import Arrays
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader


def map_sheet(
    study: StudyReader, columns: Iterable[Column], pictures: Sequence[Picture], cls: int | None
) -> Sheet:
    """Each column's maps of class `cls`, or of the predicted class. `columns` is read once."""
    done, cells = [], []
    for column in columns:
        done.append(column)
        answers = _by_domain(study, column, pictures, cls)
        cells.append([cell for answer in answers for cell in cells_of(*answer)])
    return Sheet(pictures, done, cells)


def deletion_curves(
    study: StudyReader, column: Column, pictures: Sequence[Picture], cls: int | None
) -> Deletion:
    parts = [
        Deletion(**_answer(study, column.learner, "maps:delete", *answer))
        for answer in _by_domain(study, column, pictures, cls)
    ]
    return Deletion(*np.concatenate(parts, axis=1))


def mixed_sheet(
    study: StudyReader,
    columns: Sequence[Column],
    pictures: Sequence[Picture],
    cls: int | None,
    share: float,
) -> Sheet:
    """Grad-CAM after each picture has taken `share` of its partner's Fourier amplitude.

    Without `cls`, all maps of a picture explain the class that the first column takes it for when
    it is unmixed: maps of two classes would differ even if no style moved them.
    The columns' models must see images alike, as twins do.
    """
    first = columns[0].learner
    pixels = pixels_of(pictures, first)
    classes = [cls] * len(pictures)
    if cls is None:
        classes = _answer(study, first, "maps:attend", pixels, None, None)["explained"].tolist()
    if share:
        question = (pixels, pixels_of(partners(study, first, pictures), first), share)
        pixels = _ask(first.cache, None, "maps:mix", *question)["pixels"]
    return Sheet(pictures, columns, [_cells(study, x.learner, pixels, classes) for x in columns])


def _cells(
    study: StudyReader, learner: Learner, pixels: Pixels, classes: Sequence[int | None]
) -> list[Cell]:
    """Grad-CAM of each image for its own class."""
    cells: list[Cell] = []
    for cls, alike in groupby(classes):
        some = pixels[len(cells) :][: len(list(alike))]
        answer = _answer(study, learner, "maps:attend", some, cls, None)
        cells += cells_of(some, Attention(**answer))
    return cells


def _by_domain(
    study: StudyReader, column: Column, pictures: Sequence[Picture], cls: int | None
) -> Iterator[tuple[Pixels, Attention]]:
    for domain, group in groupby(pictures, lambda picture: picture.domain):
        pixels = pixels_of(list(group), column.learner)
        if column.circuit is None and column.method == LAYER_CAM:
            answer = _answer(study, column.learner, "maps:attend_finely", pixels, cls)
        else:
            units = column.units(domain)
            answer = _answer(study, column.learner, "maps:attend", pixels, cls, units)
        yield pixels, Attention(**answer)


def _answer(study: StudyReader, learner: Learner, function: str, *question: Any) -> Arrays:
    training = learner.folder.training()
    if training is None or not learner.folder.has_weights():
        raise Undefined(f"The study holds no weights for {learner.id}.")
    if reason := lacking_factory(learner.spec.build):  # here, or the cache would keep the refusal
        raise Undefined(reason)
    address = (study.workspace.path, study.name, learner.id)
    return _ask(learner.cache, training.checksum, function, address, *question)


@cached(disk=True)
def _ask(_: DerivedCache, weights: int | None, function: str, *question: Any) -> Arrays:
    """The checksum of the `weights` tells a retrained model from its namesake."""
    return ask(function, *question)
