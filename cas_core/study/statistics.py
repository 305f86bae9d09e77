"""A model's statistics that need its groups of images, its activations or its shifted images.

An abridged study, such as the shipped example, stores them in place of what they are computed
from. No caller needs to know which kind of study it reads.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas_core.data.folds import image_set
from cas_core.errors import Undefined
from cas_core.kernels.registry import estimated_seconds
from cas_core.metrics.drift import Halves, NoiseFloor, halves_of, noise_floor
from cas_core.metrics.representations import linear_cka, pair_by_class, rsa, svcca
from cas_core.metrics.resampling import require_groups
from cas_core.metrics.sturdiness import Answers, Sturdiness, sturdiness
from cas_core.metrics.uncertainty import replicates
from cas_core.spec.measure import RESTYLED, Setting
from cas_core.store.derived import DerivedCache
from cas_core.store.files import Arrays, read_arrays
from cas_core.store.measurements import read_table
from cas_core.study import memo
from cas_core.study.learner import Learner, Matrix, outline
from cas_core.study.memo import Stamp, cached
from cas_core.study.watching import progress_of

Pair = tuple[str, str]

_LIKENESS: dict[str, Callable[[Any, Any], float]] = {"cka": linear_cka, "svcca": svcca, "rsa": rsa}
_REPLICATES = "replicates"


def pair_floor(learner: Learner, pair: Pair, setting: Setting) -> NoiseFloor:
    files = [learner.find("effects", domain, setting.effect) for domain in sorted(pair)]
    stored = _stored(learner, _floor_name(learner, pair), setting)
    with learner.remedy_for(setting):
        return NoiseFloor(*(_floor(learner.cache, files, setting) if stored is None else stored))


def learner_replicates(learner: Learner, setting: Setting) -> Matrix:
    if (stored := _stored(learner, _REPLICATES, setting)) is not None:
        return stored
    files = [learner.find("effects", source, setting.effect) for source in learner.fold.sources]
    with learner.remedy_for(setting):
        return _replicates(learner.cache, files, setting)


def has_groups(learner: Learner) -> bool:
    """Whether its noise can be computed at any setting."""
    return _stored(learner, _REPLICATES) is None


@cached()
def feature_likeness(learner: Learner, name: str) -> float:
    """`cka`, `svcca` or `rsa`: the mean over pairs of sources, on images paired within a class."""
    if (stored := _stored(learner, name)) is not None:
        return float(stored)

    def between(pair: Pair) -> float:
        first, second = map(learner.sample, pair)
        rows, columns = pair_by_class(first.classes, second.classes)
        features = first.activations.features[rows], second.activations.features[columns]
        return _LIKENESS[name](*features)

    if not learner.source_pairs:
        raise Undefined("It needs two source domains, and this fold has one.")
    return float(np.mean([between(pair) for pair in learner.source_pairs]))


@cached()
def sturdiness_of(learner: Learner) -> Sturdiness:
    score, hits = (_stored(learner, f"recommended.{part}") for part in Sturdiness._fields)
    if score is not None and hits is not None:
        return Sturdiness(float(score), hits)
    domains = []
    for source in learner.fold.sources:
        images = image_set(learner.fold, source)
        plain, shifted = map(learner.predictions, (images, images.replace(shift=RESTYLED)))
        known = plain.labels >= 0
        domains.append(Answers(plain.labels[known], plain.logits[known], shifted.logits[known]))
    return sturdiness(domains)


def summary_of(learner: Learner, setting: Setting, keeps_groups: bool) -> Arrays:
    """What an abridged copy of the model has to store."""
    values: dict[str, Any] = {name: feature_likeness(learner, name) for name in _LIKENESS}
    values |= {f"recommended.{name}": x for name, x in sturdiness_of(learner)._asdict().items()}
    if not keeps_groups:
        values[_REPLICATES] = learner_replicates(learner, setting)
        for pair in combinations_with_replacement(learner.domains, 2):
            values[_floor_name(learner, pair)] = pair_floor(learner, pair, setting)
    return {name: np.array(value) for name, value in values.items()}


@cached(disk=True)
def _floor(_: DerivedCache, files: list[Stamp], setting: Setting) -> Matrix:
    first, second = (_halves(file, setting.k, setting.epsilon) for file in files)
    # Six diagonals, each a c-th of a matrix.
    seconds = estimated_seconds(setting.kernel, first.even, second.even) * 6 / len(first.even)
    return np.array(noise_floor(first, second, setting.kernel, progress_of(seconds)))


@cached()
def _halves(file: Stamp, k: int, epsilon: float) -> Halves:
    """Kept for all of a domain's pairs, since only one large table stays in memory."""
    require_groups(outline(file), k)  # a refusal needs no edges
    return halves_of(memo.read(file, read_table), k, epsilon)


@cached(disk=True)
def _replicates(_: DerivedCache, files: list[Stamp], setting: Setting) -> Matrix:
    return replicates([memo.read(file, read_table) for file in files], setting)


def _floor_name(learner: Learner, pair: Pair) -> str:
    """By position, because a domain's name may hold anything."""
    return "floor." + ".".join(sorted(str(learner.domains.index(domain)) for domain in pair))


def _stored(learner: Learner, name: str, setting: Setting | None = None) -> NDArray[Any] | None:
    """None for a result that is to be computed. Give the setting that it depends on."""
    if learner.summary is None:
        return None
    value = memo.read(learner.files[learner.summary], read_arrays).get(name)
    stored = learner.summary.setting
    if value is not None and setting and stored and setting != stored:
        raise Undefined(
            f"The example keeps most models' noise only for K = {stored.k}, "
            f"ε = {stored.epsilon:g} and the {stored.kernel} kernel."
        )
    return value
