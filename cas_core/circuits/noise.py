"""The noise floor: how much a circuit changes by chance, and which findings stand clear of it.

1. Split each class's images in a domain into two halves, which each choose their own top K.
2. The noise is 1 − κ between the halves of one domain, and the observed drift is 1 − κ between
   halves of different domains.
3. Drift, entanglement and distinctness each count only where they exceed the noise.

The shipped examples keep only the result for most models, as a `stored_statistic`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.kernels.matching import Pairs, Progress, edge_slots
from cas_core.circuits.kernels.registry import estimated_seconds, progress_of, similarity_among
from cas_core.circuits.similarity import cut, remedy_for, split_cells
from cas_core.errors import Undefined
from cas_core.metrics import Matrix, mean_of_known
from cas_core.settings.measurements import FEWEST_FOR_NOISE, KernelName, Setting
from cas_core.study.cache import DerivedCache
from cas_core.study.effects import (
    Circuits,
    batches,
    concatenated,
    enough_images,
    halves_of_groups,
    require_groups,
)
from cas_core.study.learner import Learner, outline
from cas_core.study.memo import Stamp, cached

# Kernels round at about this size, so a smaller noise or difference is taken to be none.
_ROUNDING = 1e-5
# Of the two domains' four halves: the pairs within a domain, then those across.
_HALF_PAIRS = np.array([(0, 1), (2, 3), (0, 2), (0, 3), (1, 2), (1, 3)])
REPLICATES = "replicates"  # the stored statistic behind the intervals of CAS

Pair = tuple[str, str]  # of domains


class NoiseFloor(NamedTuple):
    """1 − κ between circuits from half of a class's images; NaN for a class with too few."""

    noise: Matrix  # [c], between the halves of one domain
    observed: Matrix  # [c], between halves of different domains


class Halves(NamedTuple):
    """One domain's circuits, from two disjoint halves of each class's images."""

    even: Circuits
    odd: Circuits
    measurable: NDArray[np.bool_]  # [c]: whether the class has enough images


class Findings(NamedTuple):
    """What stands clear of the noise. Where the noise is NaN, nothing does."""

    drifting: NDArray[np.bool_]  # [c]
    distinct: NDArray[np.bool_]  # [c]
    entangled: NDArray[np.bool_]  # [c, c]
    signal_to_noise: Matrix  # [c]: (observed − noise) / noise
    margin: Matrix  # [c]: the diagonal cell minus the highest other cell of its row and column
    excess: Matrix  # [c, c]: a cell minus the median other-class cell; NaN on the diagonal
    pair_noise: Matrix  # [c, c]: the mean noise of the two classes


def noise_floor(
    first: Halves, second: Halves, kernel: KernelName, progress: Progress | None = None
) -> NoiseFloor:
    """Return each class's mean of 1 − κ within a domain (noise) and across the two (observed).

    With A₁, A₂ and B₁, B₂ the circuits of disjoint halves of its images in each domain, noise is
    over (A₁, A₂) and (B₁, B₂), and observed over the four (A_i, B_j). The noise floor is the CAS
    paper's. The halves are ours: both terms then rest on equally many images.
    """
    halves = first.even, first.odd, second.even, second.odd
    measurable = first.measurable & second.measurable
    if not measurable.any():
        raise Undefined(
            f"Noise cannot be measured: no class has {FEWEST_FOR_NOISE} images in both domains."
        )
    classes = np.arange(len(measurable))
    distances = np.empty((len(_HALF_PAIRS), len(classes)))
    for batch in batches(len(classes), len(halves) * edge_slots(halves[0])):
        some = classes[batch]
        # The four halves are stacked, so half h of the batch's class i is at h · len(some) + i.
        places = len(some) * _HALF_PAIRS.T[:, :, None] + np.arange(len(some))
        rows, columns = places.reshape(2, -1)
        circuits = concatenated([half.select(some.tolist()) for half in halves])
        alike = similarity_among(kernel, circuits, Pairs(rows, columns))
        distances[:, batch] = 1 - alike.reshape(-1, len(some))
        if progress:
            progress((some[-1] + 1) / len(classes))
    distances[:, ~measurable] = np.nan
    return NoiseFloor(distances[:2].mean(axis=0), distances[2:].mean(axis=0))


def mean_floor(floors: Sequence[NoiseFloor]) -> NoiseFloor:
    """Return the floor for a mean of matrices: each class's mean over the pairs that measure it."""
    return NoiseFloor(*mean_of_known(floors))


def signal_to_noise(floor: NoiseFloor) -> float:
    """Return (observed − noise) / noise of the means over classes, as in the CAS paper."""
    if np.isnan(floor.noise).all():
        raise Undefined("Signal-to-noise needs a noise floor.")
    noise, observed = np.nanmean(floor.noise), np.nanmean(floor.observed)
    if noise < _ROUNDING:
        raise Undefined("Signal-to-noise is undefined: both halves give the same circuits.")
    return float((observed - noise) / noise)


def findings(similarities: Matrix, floor: NoiseFloor) -> Findings:
    """Return what in S [c, c] stands clear of the noise ν [c]. These rules are ours.

    Class k drifts if observed_k − ν_k > ν_k. It is distinct if S_kk − max_{j≠k} (S_kj, S_jk) > ν_k.
    A pair is entangled if S_ij − (the median other-class cell) > (ν_i + ν_j) / 2.
    """
    others = np.where(np.eye(len(similarities), dtype=bool), np.nan, similarities)
    rival = np.fmax(np.fmax.reduce(others, axis=0), np.fmax.reduce(others, axis=1))
    margin = similarities.diagonal() - rival
    try:
        excess = others - np.median(split_cells(similarities)[1])
    except Undefined:  # one class alone can drift, but has no other to be entangled with
        excess = np.full_like(others, np.nan)
    noise = np.maximum(floor.noise, _ROUNDING)
    pair_noise = (noise[:, None] + noise) / 2
    ratio = (floor.observed - noise) / noise
    return Findings(
        drifting=ratio > 1,
        distinct=margin > noise,
        entangled=excess > pair_noise,
        signal_to_noise=ratio,
        margin=margin,
        excess=excess,
        pair_noise=pair_noise,
    )


def separation(similarities: Matrix) -> float:
    """Return P(S_kk > S_ij) + ½ P(S_kk = S_ij) over the same-class and other-class cells of S.

    This is the AUC (Mann and Whitney, 1947). Unlike CAS it ignores a kernel's scale, so it can
    compare kernels.
    """
    same, other = split_cells(similarities)
    other = np.sort(other)
    below = np.searchsorted(other, same, "left") + np.searchsorted(other, same, "right")
    return float(below.mean() / (2 * len(other)))


def pair_floor(learner: Learner, pair: Pair, setting: Setting) -> NoiseFloor:
    """Return a model's noise floor for two domains."""
    files = [learner.effects_file(domain, setting) for domain in sorted(pair)]
    stored = learner.stored_statistic(floor_name(learner, pair), setting)
    with remedy_for(learner, setting):
        return NoiseFloor(*(_floor(learner.cache, files, setting) if stored is None else stored))


@cached(disk=True)
def _floor(_: DerivedCache, files: list[Stamp], setting: Setting) -> Matrix:
    first, second = (_halves(file, setting.k, setting.epsilon) for file in files)
    # Six diagonals, each a c-th of a matrix.
    seconds = estimated_seconds(setting.kernel, first.even, second.even) * 6 / len(first.even)
    return np.array(noise_floor(first, second, setting.kernel, progress_of(seconds)))


def _halves(file: Stamp, k: int, epsilon: float) -> Halves:
    """Return the circuits of the even and of the odd groups of a stored table's images."""
    table = outline(file)
    require_groups(table, k)
    even, odd = (cut(file, half, k, epsilon)[0] for half in halves_of_groups(table))
    return Halves(even, odd, enough_images(table))


def floor_name(learner: Learner, pair: Pair) -> str:
    """Return a stored floor's name. It numbers the domains, since their names may hold anything."""
    return "floor." + ".".join(sorted(str(learner.domains.index(domain)) for domain in pair))
