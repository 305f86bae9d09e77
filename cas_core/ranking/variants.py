"""Two variants of CAS that can compare architectures. Both are ours.

`cas_fair` keeps the same share of every layer, where one K would keep more of a narrow layer.
`cas_neurons` leaves out attention heads: a site has fewer of them than the usual K, so every
class's circuit holds them all, and all of a ViT's classes look alike.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.kernels.registry import estimated_seconds, progress_of, similarity
from cas_core.circuits.similarity import (
    alignment,
    circuits_of,
    similarity_matrix,
    source_alignment,
    without_missing,
)
from cas_core.errors import Undefined
from cas_core.metrics import Matrix
from cas_core.settings.measurements import FAIR_EFFECT, Setting
from cas_core.study import memo
from cas_core.study.effects import EffectTable, mean_effects
from cas_core.study.learner import Learner
from cas_core.study.measurements import read_table
from cas_core.study.memo import cached

SHARE = 0.25  # of each layer's units, in fair CAS


def fair_similarity(first: Sequence[NDArray], second: Sequence[NDArray]) -> Matrix:
    """Return S with S_ij = Σ_l w_l (a_li · b_lj) / Σ_l w_l.

    `first` and `second` hold node effects in two domains, one [c, w_l] a layer. a and b are those
    effects on each class's strongest `SHARE` of a layer's units, scaled to unit norm.
    """
    total = np.zeros((len(first[0]), len(second[0])))
    for a, b in zip(map(_strongest, first), map(_strongest, second), strict=True):
        total += a.shape[1] * (a @ b.T)
    return total / sum(effects.shape[1] for effects in first)


def _strongest(effects: NDArray) -> Matrix:
    ranks = np.argsort(-np.abs(effects), axis=1, kind="stable").argsort(axis=1)
    kept = np.where(ranks < math.ceil(SHARE * effects.shape[1]), effects, 0).astype(np.float64)
    norms = np.linalg.norm(kept, axis=1, keepdims=True)
    return kept / np.where(norms > 0, norms, 1)


def any_screened(learners: Iterable[Learner]) -> bool:
    """Return whether any of the models has the measurement that fair CAS needs."""
    return any(what.kind == "screen" for learner in learners for what in learner.files)


@cached()
def fair_cas(learner: Learner) -> float:
    """Return a model's CAS under `fair_similarity`, as the mean over its pairs of sources."""
    if not learner.source_pairs:
        raise Undefined("Fair CAS needs two source domains, and this fold has one.")
    if learner.effects and not any_screened([learner]):
        raise Undefined("Fair CAS has not been measured for it yet. `cas extend` does that.")
    tables = {
        source: memo.read(learner.find("screen", source, FAIR_EFFECT), read_table)
        for source in learner.fold.sources
    }
    effects = {source: _without_heads(table) for source, table in tables.items()}
    matrices = (
        without_missing(fair_similarity(effects[a], effects[b]), tables[a], tables[b])
        for a, b in learner.source_pairs
    )
    return float(np.mean([alignment(matrix).cas for matrix in matrices]))


def _without_heads(table: EffectTable) -> list[np.ndarray]:
    """Return each layer's node effects, but not those of attention heads."""
    return [
        effects
        for layer, effects in zip(table.layers, mean_effects(table), strict=True)
        if layer.kind != "head"
    ]


def with_heads(learners: Iterable[Learner]) -> set[bool]:
    """Return whether their circuits have heads, for the models that have circuits."""
    found = set()
    for learner in learners:
        with suppress(Undefined):
            found.add(_has_heads(learner))
    return found


def have_uneven_heads(learners: Iterable[Learner]) -> bool:
    """Return whether only some of the models have attention heads."""
    return len(with_heads(learners)) > 1


def heads_warning(learners: Sequence[Learner]) -> str:
    """Return the warning for models of which only some have attention heads."""
    warning = (
        "Only some of these models have attention heads, which tend to lower CAS because classes "
        "share them."
    )
    if any_screened(learners):
        return f"{warning} `cas rank --by cas_fair` can compare architectures."
    return warning


@cached()
def neuron_cas(learner: Learner, setting: Setting) -> float:
    """Return a model's CAS with the attention heads left out of its circuits."""
    whole = source_alignment(learner, setting).cas
    if not _has_heads(learner):
        return whole

    def matrix(pair: tuple[str, str]) -> Matrix:
        rows, columns = (circuits_of(learner, domain, setting).without("head") for domain in pair)
        progress = progress_of(estimated_seconds(setting.kernel, rows, columns))
        absent = np.isnan(similarity_matrix(learner, *pair, setting))
        return np.where(absent, np.nan, similarity(setting.kernel, rows, columns, progress))

    return float(np.mean([alignment(matrix(pair)).cas for pair in learner.source_pairs]))


@cached()
def _has_heads(learner: Learner) -> bool:
    return any(layer.kind == "head" for layer in learner.table(learner.fold.sources[0]).layers)
