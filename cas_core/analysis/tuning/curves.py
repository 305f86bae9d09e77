"""How CAS and its companions change along K, ε, r and the kernel, on source domains alone."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from cas_core.analysis.tuning import probes
from cas_core.analysis.tuning.probes import Numbers, Probe
from cas_core.errors import Undefined
from cas_core.metrics.correlation import spearman
from cas_core.spec.kernels import KernelName
from cas_core.spec.measure import Setting
from cas_core.store.study_folder import StudyFolder
from cas_core.study.extent import extent
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults, Pool, spread
from cas_core.study.twins import by_ratio, twin_key

EPSILONS = (1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
MOST_RANKED = 12

_KS = (2, 5, 10, 15, 20, 30, 45, 60, 80, 120, 164)
_CURVES = ["cas", "same_class", "other_class", "units", "edges", "signal_to_noise"]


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
    stored = extent(learner, learner.fold.sources[0], setting.effect)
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
        [Probe(read, learner, at) for read in (probes.cas, probes.size)]
        for k in measured_ks(learner, setting)
        for at in (setting.replace(k=k, epsilon=epsilon) for epsilon in EPSILONS)
    ]

    def table() -> pd.DataFrame:
        rows = [dict(cell[0].setting) | _merged(cell) for cell in grid]
        return _frame(rows, ["k", "epsilon", *_CURVES[:-1]])

    return Sweep([probe for cell in grid for probe in cell], table)


def by_kernel(learner: Learner, setting: Setting, kernels: Sequence[KernelName]) -> Sweep:
    """How well each kernel tells a class's own circuit from other classes'; the best first."""
    taken = [
        Probe(probes.separating, learner, setting.replace(kernel=kernel)) for kernel in kernels
    ]

    def table() -> pd.DataFrame:
        rows = [{"kernel": probe.setting.kernel} | probe.numbers() for probe in taken]
        table = _frame(rows, ["kernel", "separation", "gap", *_CURVES[:3]])
        return table.sort_values(["separation", "gap"], ascending=False, ignore_index=True)

    return Sweep(taken, table)


def save_default(study: StudyFolder, setting: Setting) -> None:
    study.edit(lambda edits: setattr(edits, "default_setting", setting))


def rank_command(study: str, target: str, setting: Setting) -> str:
    """The command that prints this ranking, whatever the study's default becomes."""
    flags = {"target": target, **dict(setting)}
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
    return _unscored(name, points) if learner.adapter_view else _curves(pool, setting, name, points)


def _unscored(name: str, points: Mapping[float, _Point]) -> Sweep:
    """The backbone's units have no CAS, and so no ranking that could move."""
    own = {
        value: [Probe(read, learner, at) for read in (probes.terms, probes.size, probes.noise)]
        for value, (learner, _, at) in points.items()
    }

    def table() -> pd.DataFrame:
        return _frame([{name: value} | _merged(own[value]) for value in own], [name, *_CURVES[1:]])

    return Sweep([probe for taken in own.values() for probe in taken], table)


def _curves(pool: Pool, setting: Setting, name: str, points: Mapping[float, _Point]) -> Sweep:
    """Rank stability is Spearman's ρ between the pool's order at a point and its order now."""
    ranked = spread(pool.learners, MOST_RANKED)
    now = {each.id: Probe(probes.cas, each, setting) for each in ranked}
    own = {
        value: [Probe(read, learner, at) for read in (probes.cas, probes.size, probes.noise)]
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
    return {key: Probe(probes.cas, twin, point.setting) for key, twin in twins.items() if twin}


def _merged(taken: list[Probe]) -> Numbers:
    """Their numbers together, with the first of their reasons."""
    return {name: value for probe in reversed(taken) for name, value in probe.numbers().items()}


def _frame(rows: list[Numbers], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=[*columns, "reason"])
