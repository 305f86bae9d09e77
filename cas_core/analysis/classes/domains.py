"""Each class in each domain: how far its circuit is from the sources', and how it is recognised."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.analysis.classes.drift import Drift, pair_floor
from cas_core.errors import Undefined
from cas_core.metrics.drift import findings, mean_floor
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner, Matrix


class ByDomain(NamedTuple):
    """One value a class. NaN where something is not measured."""

    drift: Matrix  # the mean over the other source domains
    drifting: NDArray[np.bool_]
    recall: Matrix


def by_domain(learner: Learner, domain: str, setting: Setting) -> ByDomain:
    """A source is held against the other sources alone, so no held-out image reaches its column."""
    drift = np.full(len(learner.classes), np.nan)
    drifting = np.zeros(len(drift), bool)
    order = learner.sources_first
    pairs = [
        (source, domain) if order.index(source) < order.index(domain) else (domain, source)
        for source in learner.fold.sources
        if source != domain
    ]
    if pairs:
        with suppress(Undefined):
            each = np.ma.masked_invalid([learner.matrix(*pair, setting) for pair in pairs])
            matrix = each.mean(axis=0).filled(np.nan)
            drift = 1 - matrix.diagonal()
            floor = mean_floor([pair_floor(learner, pair, setting) for pair in pairs])
            drifting = findings(matrix, floor).drifting
    recall = Drift(learner, setting, (domain, domain)).confusion_shares.diagonal()
    return ByDomain(drift, drifting, recall)
