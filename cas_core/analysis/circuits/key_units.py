"""The few units that carry most of the difference between two circuits, with like ones grouped."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from cas_core.analysis.circuits.comparison import Side, compare
from cas_core.analysis.circuits.units import node_effects
from cas_core.analysis.classes.rates import rates
from cas_core.errors import Undefined
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner
from cas_core.study.memo import cached

DOZEN = 12
_ALIKE = 0.5  # the correlation of two units' activations

Carried = Literal["effect", "difference", "fall", "rise"]
# A unit's part in each, from its Δ on the two sides.
_PARTS: dict[Carried, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "effect": lambda first, _: np.abs(first),
    "difference": lambda first, second: np.abs(second - first),
    "fall": lambda first, second: (first - second).clip(min=0),
    "rise": lambda first, second: (second - first).clip(min=0),
}


class KeyUnits(NamedTuple):
    groups: list[list[str]]  # each within one site; the largest change first
    effects: dict[str, tuple[float, float]]  # Δ on both sides, also where a circuit leaves it out
    carried: Carried
    share: float  # of that, summed over all the model's units; sites count alike
    recalls: tuple[float, float]  # NaN without labels


@cached()
def key_units(learner: Learner, first: Side, second: Side, setting: Setting) -> KeyUnits:
    """Of each site equally many: those whose Δ falls most, or rises where the recall does.

    Sites are not compared, since each carries the same signal again at a scale of its own.
    """
    graph = compare(learner, first, second, setting)
    layers = node_effects(learner, first.domain, setting.effect).layers
    before, after = (_effects(learner, side, setting) for side in (first, second))
    recalls = _recall(learner, first), _recall(learner, second)
    carried = _carried(first, second, recalls)
    sizes = list(map(_PARTS[carried], before, after))
    whole, members = defaultdict[str, float](float), defaultdict(list)
    for layer, size in zip(layers, sizes, strict=True):
        whole[layer.site] += size.sum()
    size_of, effects = {}, {}
    for unit, node in graph.nodes.items():
        layer, number = node["layer"], node["number"]
        members[node["site"]].append(unit)
        size_of[unit] = sizes[layer][number]
        effects[unit] = float(before[layer][number]), float(after[layer][number])

    groups, shares = [], []
    for site, units in members.items():
        top = sorted(units, key=size_of.__getitem__, reverse=True)[: max(1, DOZEN // len(members))]
        shares.append(sum(map(size_of.__getitem__, top)) / (whole[site] or 1))
        falls = {unit: effects[unit][1] < effects[unit][0] for unit in top}
        groups += _grouped(falls, _likeness(learner, graph, top, {first.domain, second.domain}))
    return KeyUnits(
        groups,
        {unit: effects[unit] for group in groups for unit in group},
        carried,
        float(np.mean(shares or 0)),
        recalls,
    )


def _carried(first: Side, second: Side, recalls: tuple[float, float]) -> Carried:
    if first.label != second.label:
        return "difference"
    if first.domain == second.domain:
        return "effect"
    return "rise" if recalls[1] > recalls[0] else "fall"


def _effects(learner: Learner, side: Side, setting: Setting) -> list[np.ndarray]:
    found = node_effects(learner, side.domain, setting.effect).effects
    return [each[learner.classes.index(side.label)] for each in found]


def _likeness(
    learner: Learner, graph: nx.DiGraph, units: list[str], domains: set[str]
) -> pd.DataFrame:
    """|Correlation| over the measured images. A signed unit may fire at either end."""
    columns = dict.fromkeys(units, np.zeros(0))
    with suppress(Undefined):  # an abridged study keeps no activations
        samples = [learner.sample(domain).activations.units for domain in domains]
        for unit in units:
            node = graph.nodes[unit]
            columns[unit] = np.concatenate([x[node["layer"]][:, node["number"]] for x in samples])
    return pd.DataFrame(columns, dtype=float).corr().abs()


def _grouped(falls: dict[str, bool], likeness: pd.DataFrame) -> list[list[str]]:
    """A unit joins the first group that changes its way, and all of whose units are like it."""
    groups: list[list[str]] = []
    for unit in falls:
        alike = likeness[unit] > _ALIKE
        fitting = (g for g in groups if falls[g[0]] == falls[unit] and alike[g].all())
        if group := next(fitting, None):
            group.append(unit)
        else:
            groups.append([unit])
    return groups


def _recall(learner: Learner, side: Side) -> float:
    try:
        return float(rates(learner, side.domain).recall[learner.classes.index(side.label)])
    except Undefined:
        return np.nan
