"""`cas_fair`: CAS on the same share of every layer, so that architectures can be compared."""

from collections.abc import Iterable

import numpy as np

from cas_core.circuits.circuit import mean_effects
from cas_core.circuits.table import EffectTable
from cas_core.errors import Undefined
from cas_core.metrics.alignment import alignment, without_missing
from cas_core.metrics.fair import fair_similarity
from cas_core.spec.measure import FAIR_EFFECT
from cas_core.store.measurements import read_table
from cas_core.study import memo
from cas_core.study.learner import Learner
from cas_core.study.memo import cached


def any_screened(learners: Iterable[Learner]) -> bool:
    return any(what.kind == "screen" for learner in learners for what in learner.files)


@cached()
def fair_cas(learner: Learner) -> float:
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
    """Every class shares the attention heads."""
    return [
        effects
        for layer, effects in zip(table.layers, mean_effects(table), strict=True)
        if layer.kind != "head"
    ]
