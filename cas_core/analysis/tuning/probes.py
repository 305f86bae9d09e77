"""A model's numbers at one setting, remembered, and costed before they are computed.

Every probe reads source domains alone.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cas_core.analysis.circuits.units import node_effects
from cas_core.errors import Undefined
from cas_core.kernels.registry import estimated_seconds
from cas_core.metrics.alignment import split_cells
from cas_core.metrics.drift import mean_floor, separation, signal_to_noise
from cas_core.spec.measure import Setting
from cas_core.study import memo
from cas_core.study.extent import extent
from cas_core.study.learner import Learner, Matrix
from cas_core.study.memo import cached
from cas_core.study.statistics import pair_floor

Numbers = dict[str, Any]

_SECONDS_A_STORED_EDGE = 2e-9
_OVERHEAD_SECONDS = 1e-3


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
    return learner.alignment(setting)._asdict()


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
    matrices = [learner.matrix(*pair, setting) for pair in learner.source_pairs]
    numbers["separation"] = float(np.mean([separation(each) for each in matrices]))
    same, other = source_cells(learner, setting)
    if deviation := np.sqrt((same.var() + other.var()) / 2):
        numbers["gap"] = float((same.mean() - other.mean()) / deviation)
    return numbers


def source_cells(learner: Learner, setting: Setting) -> tuple[Matrix, Matrix]:
    """The same-class and the other-class cells of every pair of sources."""
    cells = [split_cells(learner.matrix(*pair, setting)) for pair in learner.source_pairs]
    same, other = (np.concatenate(each) for each in zip(*cells, strict=True))
    return same, other


def noise(learner: Learner, setting: Setting) -> Numbers:
    floors = [pair_floor(learner, pair, setting) for pair in learner.source_pairs]
    if not floors:
        raise Undefined("Signal-to-noise needs two source domains, and this fold has one.")
    return {"signal_to_noise": signal_to_noise(mean_floor(floors))}


def size(learner: Learner, setting: Setting) -> Numbers:
    """The units and edges of the mean circuit."""
    circuits = [learner.circuits(source, setting) for source in learner.fold.sources]
    return {
        "units": float(np.mean([each.node_counts for each in circuits])),
        "edges": float(np.mean([each.edge_counts for each in circuits])),
    }


def coverage(learner: Learner, setting: Setting) -> Numbers:
    """The mean share of a layer's ΣΔ² that K units hold. Kernels weigh by squares too."""
    shares: list[float] = []
    for source in learner.fold.sources:
        for effects in node_effects(learner, source, setting.effect).effects:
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
        stored = extent(reference, reference.fold.sources[0], setting.effect).k_max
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
    circuits = learner.circuits(source, setting)
    stored = sum(edges.size for edges in learner.table(source, setting.effect).edges)
    return _SECONDS_A_STORED_EDGE * stored, estimated_seconds(setting.kernel, circuits, circuits)
