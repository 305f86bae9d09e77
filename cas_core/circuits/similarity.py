"""The similarity matrix S of a model's circuits in two domains, and its CAS.

    S[i, j] = κ(circuit of class i in the first domain, circuit of class j in the second)
    CAS     = mean of S's diagonal − mean of its other cells

A model's CAS is the mean over all pairs of its source domains. Source: "Can Circuit Alignment
Predict OOD Generalization?" (arXiv 2609.31996), here called the CAS paper.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cas_core.circuits.kernels.registry import estimated_seconds, progress_of, similarity
from cas_core.errors import Undefined
from cas_core.metrics import Matrix, mean_of_known
from cas_core.settings.measurements import ImageSet, Setting
from cas_core.study import memo
from cas_core.study.cache import DerivedCache
from cas_core.study.effects import (
    BeyondTable,
    Circuits,
    EffectTable,
    group_shares,
    halves_of_groups,
    prune,
)
from cas_core.study.files import DamagedFile
from cas_core.study.learner import Learner, outline
from cas_core.study.measurements import read_part_of_table, read_table
from cas_core.study.memo import Stamp, cached

# The tables of several domains at this size do not stay in memory together.
_READ_ONCE_BYTES = 100 * 2**20


class Alignment(NamedTuple):
    """CAS and its two terms."""

    cas: float
    same_class: float  # the mean of S's diagonal
    other_class: float  # the mean of its other cells


def alignment(similarities: ArrayLike) -> Alignment:
    """Return the CAS of one matrix S [c, c], from −1 to 1, and its two terms.

    A class with no images, whose row or column is NaN, is left out of both terms.
    """
    same, other = split_cells(similarities)
    same_class, other_class = float(same.mean()), float(other.mean())
    return Alignment(same_class - other_class, same_class, other_class)


def class_shares(similarities: Matrix) -> Matrix:
    """Return each class's share of CAS: S_kk / c − Σ_{j≠k} (S_kj + S_jk) / (2c(c − 1)). Ours."""
    same, other = split_cells(similarities)
    present = ~np.isnan(similarities.diagonal())
    counted = np.outer(present, present) & ~np.eye(len(present), dtype=bool)
    others = np.where(counted, np.nan_to_num(similarities), 0)
    entangled = (others.sum(axis=0) + others.sum(axis=1)) / (2 * len(other))
    return np.nan_to_num(similarities.diagonal()) / len(same) - entangled


def split_cells(similarities: ArrayLike) -> tuple[Matrix, Matrix]:
    """Return the same-class and the other-class cells, among the classes that both domains have."""
    matrix = np.asarray(similarities, np.float64)
    present = ~np.isnan(matrix.diagonal())
    shared = matrix[present][:, present]
    other = shared[~np.eye(len(shared), dtype=bool) & ~np.isnan(shared)]
    if not other.size:
        raise Undefined("CAS needs at least two classes with images in both domains.")
    return shared.diagonal(), other


def without_missing(similarities: Matrix, first: EffectTable, second: EffectTable) -> Matrix:
    """Return S with NaN in the row or column of each class that has no images in that domain."""
    measured = np.outer(first.counts.any(axis=0), second.counts.any(axis=0))
    return np.where(measured, similarities, np.nan)


class Part(NamedTuple):
    """Some groups of one image set's images; all of them by default."""

    images: str | ImageSet
    groups: tuple[int, ...] | None = None


SomeImages = str | ImageSet | Part
Selected = tuple[Stamp, tuple[int, ...] | None]  # an effect table, and some of its groups


def circuits_of(learner: Learner, images: SomeImages, setting: Setting) -> Circuits:
    """Return every class's circuit on these images."""
    with remedy_for(learner, setting):
        return cut(*_selected(learner, images, setting), setting.k, setting.epsilon)[0]


def similarity_matrix(
    learner: Learner, first: SomeImages, second: SomeImages, setting: Setting
) -> Matrix:
    """Return S, with NaN in the row or column of a class that has no image there."""
    rows, columns = (_selected(learner, images, setting) for images in (first, second))
    with remedy_for(learner, setting):
        return _matrix(learner.cache, rows, columns, setting)


def mean_matrix(learner: Learner, setting: Setting) -> Matrix:
    """Return the mean of S over all pairs of source domains, in both orders."""
    return mean_both_ways(_source_matrices(learner, setting))


def mean_both_ways(matrices: list[Matrix]) -> Matrix:
    """Return the mean of some matrices and their transposes."""
    return mean_of_known(matrices + [matrix.T for matrix in matrices])


@cached()
def matrices_among(
    learner: Learner, pairs: Sequence[tuple[str, str]], setting: Setting, classes: Sequence[int]
) -> list[Matrix]:
    """Return S among a few classes for each pair of domains, as quickly as if they were all."""
    files = {domain: learner.effects_file(domain, setting) for pair in pairs for domain in pair}
    tables = {domain: _table_of(file, classes) for domain, file in files.items()}
    circuits = {domain: prune(x, setting.k, setting.epsilon) for domain, x in tables.items()}
    return [
        without_missing(_compared(setting, circuits[a], circuits[b]), tables[a], tables[b])
        for a, b in pairs
    ]


@cached()
def _table_of(file: Stamp, classes: Sequence[int]) -> EffectTable:
    try:
        return read_part_of_table(Path(file.path), outline(file), classes)
    except (DamagedFile, FileNotFoundError) as error:
        raise Undefined("The file of its effects has changed since it was read.") from error


def source_alignment(learner: Learner, setting: Setting) -> Alignment:
    """Return CAS and its two terms, as means over all pairs of source domains."""
    if not learner.is_scored_on(setting.units):
        raise Undefined("CAS is a score of adapter units, and these are the backbone's.")
    pairs = [alignment(matrix) for matrix in _source_matrices(learner, setting)]
    return Alignment(*map(float, np.mean(pairs, axis=0)))


@contextmanager
def remedy_for(learner: Learner, setting: Setting) -> Iterator[None]:
    """Add to the error about a K that is too large what can be done about it."""
    try:
        yield
    except BeyondTable as error:
        rerun = f"Run the study again with --k {setting.k} to measure more."
        remedy = "Choose a smaller K." if learner.measurements("summary") else rerun
        raise Undefined(f"{error} {remedy}") from None


def _source_matrices(learner: Learner, setting: Setting) -> list[Matrix]:
    if not learner.source_pairs:
        raise Undefined("CAS needs two source domains, and this fold has one.")
    return [similarity_matrix(learner, *pair, setting) for pair in learner.source_pairs]


def _selected(learner: Learner, images: SomeImages, setting: Setting) -> Selected:
    part = images if isinstance(images, Part) else Part(images)
    return learner.effects_file(part.images, setting), part.groups


@cached()
def cut(
    file: Stamp, groups: tuple[int, ...] | None, k: int, epsilon: float
) -> tuple[Circuits, NDArray[np.bool_]]:
    """Return the circuits in an effect table, and which classes have images."""
    table = memo.read(file, read_table)
    if groups is None and file.size > _READ_ONCE_BYTES and 2 * k <= (table.k_max or 2 * k):
        for half in halves_of_groups(table):  # the noise floor will ask for them
            cut(file, half, k, epsilon)
    return prune(table, k, epsilon, groups), group_shares(outline(file), groups).sum(axis=0) > 0


@cached(disk=True)
def _matrix(_: DerivedCache, first: Selected, second: Selected, setting: Setting) -> Matrix:
    rows, has_row = cut(*first, setting.k, setting.epsilon)
    columns, has_column = cut(*second, setting.k, setting.epsilon)
    return np.where(has_row[:, None] & has_column, _compared(setting, rows, columns), np.nan)


def _compared(setting: Setting, rows: Circuits, columns: Circuits) -> Matrix:
    progress = progress_of(estimated_seconds(setting.kernel, rows, columns))
    return similarity(setting.kernel, rows, columns, progress)
