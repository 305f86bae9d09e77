"""A model's numbers at one setting, remembered, and costed before they are computed.

Every probe reads source domains alone.

How CAS and its companions change along K, ε, r and the kernel, on source domains alone.
"""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cas_core.circuits.kernels.registry import estimated_seconds
from cas_core.circuits.noise import mean_floor, pair_floor, separation, signal_to_noise
from cas_core.circuits.similarity import (
    circuits_of,
    similarity_matrix,
    source_alignment,
    split_cells,
)
from cas_core.circuits.units import node_effects
from cas_core.errors import Undefined
from cas_core.metrics import Matrix, spearman
from cas_core.settings.measurements import KernelName, Setting
from cas_core.study import memo
from cas_core.study.folders import StudyFolder
from cas_core.study.learner import Learner, extent
from cas_core.study.memo import cached
from cas_core.study.pools import FoldResults, Pool, by_ratio, spread, twin_key

Numbers = dict[str, Any]

_SECONDS_A_STORED_EDGE = 2e-9
_OVERHEAD_SECONDS = 1e-3


EPSILONS = (1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
MOST_RANKED = 12

_KS = (2, 5, 10, 15, 20, 30, 45, 60, 80, 120, 164)
_CURVES = ["cas", "same_class", "other_class", "units", "edges", "signal_to_noise"]


class Probe(NamedTuple):
    read: Callable[[Learner, Setting], Numbers]
    learner: Learner
    setting: Setting

    def numbers(self) -> Numbers:
        """What `read` gives, or the `reason` why it cannot."""
        return _attempt(self)


@cached()
def _attempt(probe: Probe) -> Numbers:
    try:
        return probe.read(probe.learner, probe.setting)
    except Undefined as missing:
        return {"reason": str(missing)}


def cas(learner: Learner, setting: Setting) -> Numbers:
    return source_alignment(learner, setting)._asdict()


def terms(learner: Learner, setting: Setting) -> Numbers:
    """CAS's two terms, for circuits that have no CAS."""
    if not learner.source_pairs:
        raise Undefined("It needs two source domains, and this fold has one.")
    same, other = source_cells(learner, setting)
    return {"same_class": float(same.mean()), "other_class": float(other.mean())}


def separating(learner: Learner, setting: Setting) -> Numbers:
    """CAS, and how well the same-class cells of S stand apart from the others.

    Separation is 1 for every kernel that never errs. The gap, in deviations, still orders those.
    """
    numbers = cas(learner, setting)
    matrices = [similarity_matrix(learner, *pair, setting) for pair in learner.source_pairs]
    numbers["separation"] = float(np.mean([separation(each) for each in matrices]))
    same, other = source_cells(learner, setting)
    if deviation := np.sqrt((same.var() + other.var()) / 2):
        numbers["gap"] = float((same.mean() - other.mean()) / deviation)
    return numbers


def source_cells(learner: Learner, setting: Setting) -> tuple[Matrix, Matrix]:
    """The same-class and the other-class cells of every pair of sources."""
    cells = [
        split_cells(similarity_matrix(learner, *pair, setting)) for pair in learner.source_pairs
    ]
    same, other = (np.concatenate(each) for each in zip(*cells, strict=True))
    return same, other


def noise(learner: Learner, setting: Setting) -> Numbers:
    floors = [pair_floor(learner, pair, setting) for pair in learner.source_pairs]
    if not floors:
        raise Undefined("Signal-to-noise needs two source domains, and this fold has one.")
    return {"signal_to_noise": signal_to_noise(mean_floor(floors))}


def size(learner: Learner, setting: Setting) -> Numbers:
    """The units and edges of the mean circuit."""
    circuits = [circuits_of(learner, source, setting) for source in learner.fold.sources]
    return {
        "units": float(np.mean([each.node_counts for each in circuits])),
        "edges": float(np.mean([each.edge_counts for each in circuits])),
    }


def coverage(learner: Learner, setting: Setting) -> Numbers:
    """The mean share of a layer's ΣΔ² that K units hold. Kernels weigh by squares too."""
    shares: list[float] = []
    for source in learner.fold.sources:
        for effects in node_effects(learner, source, setting).effects:
            squares = -np.sort(-np.square(effects))
            whole = squares.sum(axis=1)
            shares.extend(squares[whole > 0, : setting.k].sum(axis=1) / whole[whole > 0])
    if not shares:
        raise Undefined("The circuits are empty: removing a unit changes nothing.")
    return {"coverage": float(np.mean(shares))}


def pending(probes: Iterable[Probe]) -> list[Probe]:
    """Those that have yet to be computed, each once."""
    return [probe for probe in dict.fromkeys(probes) if not memo.holds(_attempt, probe)]


def seconds(probes: Sequence[Probe], reference: Learner, setting: Setting) -> float:
    """Roughly what they cost. Cutting circuits can itself be slow, so one cut stands for all."""
    # A noise floor compares six diagonals.
    matrices: dict[object, float] = {size: 0, coverage: 0, noise: 6 / len(reference.classes)}
    total = 0.0
    with suppress(Undefined):
        stored = extent(reference, reference.fold.sources[0], setting).k_max
        k = min(setting.k, stored or setting.k)
        kernels = {probe.setting.kernel for probe in probes}
        costs = {x: _costs(reference, setting.replace(k=k, kernel=x)) for x in kernels}
        for read, learner, at in probes:
            cutting, a_matrix = costs[at.kernel]
            comparing = matrices.get(read, 1) * a_matrix * (at.k / k) ** 2
            total += len(learner.source_pairs) * (_OVERHEAD_SECONDS + cutting + comparing)
    return total


@cached()
def _costs(learner: Learner, setting: Setting) -> tuple[float, float]:
    """The seconds for cutting one domain's circuits, and for one matrix."""
    source = learner.fold.sources[0]
    circuits = circuits_of(learner, source, setting)
    stored = sum(edges.size for edges in learner.table(source, setting.effect, setting.units).edges)
    return _SECONDS_A_STORED_EDGE * stored, estimated_seconds(setting.kernel, circuits, circuits)


class Sweep(NamedTuple):
    """A table, and the probes that it will take, so that a caller can cost and pace them first."""

    probes: list[Probe]
    table: Callable[[], pd.DataFrame]


class _Point(NamedTuple):
    learner: Learner
    pool: Pool
    setting: Setting


def measured_ks(learner: Learner, setting: Setting) -> list[int]:
    """Round values of K, up to the largest that was measured."""
    stored = extent(learner, learner.fold.sources[0], setting)
    largest = stored.k_max or stored.widest
    return [*(k for k in _KS if k < 0.9 * largest), largest]


def along_k(fold: FoldResults, learner: Learner, setting: Setting) -> Sweep:
    return _along(fold, learner, setting, "k", measured_ks(learner, setting))


def along_epsilon(fold: FoldResults, learner: Learner, setting: Setting) -> Sweep:
    return _along(fold, learner, setting, "epsilon", EPSILONS)


def along_ratio(fold: FoldResults, learner: Learner, setting: Setting) -> Sweep:
    points: dict[float, _Point] = {
        ratio: _Point(twin, fold.pool_of(twin), setting)
        for ratio, twin in sorted(by_ratio(fold, learner).items())
    }
    if not points:
        raise Undefined("This model has no adapters, and so no r.")
    return _curves(fold.pool_of(learner), setting, "r", points)


def k_epsilon_map(learner: Learner, setting: Setting) -> Sweep:
    """One row for each K and ε."""
    grid = [
        [Probe(read, learner, at) for read in (cas, size)]
        for k in measured_ks(learner, setting)
        for at in (setting.replace(k=k, epsilon=epsilon) for epsilon in EPSILONS)
    ]

    def table() -> pd.DataFrame:
        rows = [dict(cell[0].setting) | _merged(cell) for cell in grid]
        return _frame(rows, ["k", "epsilon", *_CURVES[:-1]])

    return Sweep([probe for cell in grid for probe in cell], table)


def by_kernel(learner: Learner, setting: Setting, kernels: Sequence[KernelName]) -> Sweep:
    """How well each kernel tells a class's own circuit from other classes'; the best first."""
    taken = [Probe(separating, learner, setting.replace(kernel=kernel)) for kernel in kernels]

    def table() -> pd.DataFrame:
        rows = [{"kernel": probe.setting.kernel} | probe.numbers() for probe in taken]
        table = _frame(rows, ["kernel", "separation", "gap", *_CURVES[:3]])
        return table.sort_values(["separation", "gap"], ascending=False, ignore_index=True)

    return Sweep(taken, table)


def save_default(study: StudyFolder, setting: Setting) -> None:
    study.edit(lambda edits: setattr(edits, "default_setting", setting))


def rank_command(study: str, target: str, setting: Setting) -> str:
    """The command that prints this ranking, whatever the study's default becomes."""
    flags = {"target": target, **setting.model_dump()}
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return shlex.join(["cas", "rank", study, *words])


def _along(
    fold: FoldResults, learner: Learner, setting: Setting, name: str, values: Sequence[float]
) -> Sweep:
    pool = fold.pool_of(learner)
    points = {
        value: _Point(learner, pool, setting.replace(**{name: value}))
        for value in sorted({*values, getattr(setting, name)})
    }
    if not learner.is_scored_on(setting.units):
        return _unscored(name, points)
    return _curves(pool, setting, name, points)


def _unscored(name: str, points: Mapping[float, _Point]) -> Sweep:
    """The backbone's units have no CAS, and so no ranking that could move."""
    own = {
        value: [Probe(read, learner, at) for read in (terms, size, noise)]
        for value, (learner, _, at) in points.items()
    }

    def table() -> pd.DataFrame:
        return _frame([{name: value} | _merged(own[value]) for value in own], [name, *_CURVES[1:]])

    return Sweep([probe for taken in own.values() for probe in taken], table)


def _curves(pool: Pool, setting: Setting, name: str, points: Mapping[float, _Point]) -> Sweep:
    """Rank stability is Spearman's ρ between the pool's order at a point and its order now."""
    ranked = spread(pool.learners, MOST_RANKED)
    now = {each.id: Probe(cas, each, setting) for each in ranked}
    own = {
        value: [Probe(read, learner, at) for read in (cas, size, noise)]
        for value, (learner, _, at) in points.items()
    }
    there = {value: _twins(ranked, point, pool) for value, point in points.items()}

    def row(value: float) -> Numbers:
        numbers = {name: value} | _merged(own[value])
        with suppress(Undefined):
            numbers["source_accuracy"] = points[value].learner.source_accuracy()
        with suppress(Undefined):
            present, moved = (
                [order[key].numbers().get("cas", np.nan) for key in there[value]]
                for order in (now, there[value])
            )
            numbers["rank_stability"] = spearman(present, moved).rho
        return numbers

    def table() -> pd.DataFrame:
        return _frame(list(map(row, points)), [name, *_CURVES, "rank_stability", "source_accuracy"])

    every = [probe for value in points for probe in (*own[value], *there[value].values())]
    return Sweep([*now.values(), *every], table)


def _twins(ranked: list[Learner], point: _Point, home: Pool) -> dict[str, Probe]:
    """For each ranked model, itself or, in a pool at another r, the one that is else the same."""
    others = {twin_key(each, "ratio"): each for each in point.pool.learners}
    twins = {x.id: x if point.pool is home else others.get(twin_key(x, "ratio")) for x in ranked}
    return {key: Probe(cas, twin, point.setting) for key, twin in twins.items() if twin}


def _merged(taken: list[Probe]) -> Numbers:
    """Their numbers together, with the first of their reasons."""
    return {name: value for probe in reversed(taken) for name, value in probe.numbers().items()}


def _frame(rows: list[Numbers], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=[*columns, "reason"])
