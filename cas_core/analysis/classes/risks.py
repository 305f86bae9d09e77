"""Which classes and pairs are named as risks, and by which signal."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from cas_core.analysis.classes.class_signals import SIGNALS, signal_backtest
from cas_core.analysis.classes.rates import confusion_in
from cas_core.errors import Undefined
from cas_core.kernels.registry import estimated_seconds
from cas_core.spec.base import key_of
from cas_core.spec.measure import Setting
from cas_core.store.files import Arrays, DamagedFile
from cas_core.study.learner import Learner, Matrix
from cas_core.study.pools import Pool, spread

NAMED = 3
RECALL, DRIFT = "source_recall", "source_drift"

# What the briefing may spend, once, on finding out whether drift is the better signal.
_BUDGET_SECONDS = 3
_READING_SECONDS = 0.005


class Confused(NamedTuple):
    first: int
    second: int
    mistakes: int
    images: int


def worst(trouble: Matrix) -> list[int]:
    """The places of the highest values above 0: three, but never all of several."""
    order = np.argsort(-trouble, kind="stable")[: min(NAMED, max(len(trouble) - 1, 1))]
    return [int(index) for index in order if trouble[index] > 0]


def class_trouble(learner: Learner, signal: str, setting: Setting) -> Matrix:
    return 1 - SIGNALS[signal].matrix(learner, setting).diagonal()


def pair_trouble(learner: Learner, *domains: str) -> Matrix:
    """For each two classes, the share of their images that get the other's name."""
    _, _, mistakes, images = _pairs(learner, domains)
    with np.errstate(invalid="ignore"):
        return mistakes / images


def confused_pairs(learner: Learner) -> list[Confused]:
    sources = learner.fold.sources
    pairs = _pairs(learner, sources)
    return [Confused(*pairs[:, i].tolist()) for i in worst(pair_trouble(learner, *sources))]


def signal_correlations(pools: Sequence[Pool], setting: Setting) -> pd.Series:
    """Each signal's mean ρ with held-out recall, the best first; NaN where it was not tested."""
    learners = _affordable(pools, setting)
    signals = (RECALL, DRIFT)

    def measure() -> Arrays:
        means = pd.Series()
        with suppress(Undefined):
            rows = signal_backtest(learners, setting, signals)
            means = rows.groupby("signal")["spearman"].mean()
        return {"means": means.reindex(signals).to_numpy(float)}

    key = key_of("class signals", [sorted(each.files.values()) for each in learners], setting)
    found = learners[0].cache.arrays(key, measure) if learners else measure()
    return pd.Series(found["means"], signals).sort_values(ascending=False, kind="stable")


def _affordable(pools: Sequence[Pool], setting: Setting) -> list[Learner]:
    """Equally many of each pool, spread over it. None where circuits take long to compare."""
    for learner in chain.from_iterable(pool.learners for pool in pools):
        with suppress(Undefined, DamagedFile):
            circuits = learner.circuits(learner.fold.sources[0], setting)
            seconds = estimated_seconds(setting.kernel, circuits, circuits) + _READING_SECONDS
            each = int(_BUDGET_SECONDS / (seconds * len(pools) * max(len(learner.source_pairs), 1)))
            return [x for pool in pools for x in spread(pool.learners, each)]
    return []


def _pairs(learner: Learner, domains: Sequence[str]) -> np.ndarray:
    """The fields of `Confused` as rows, with a column a pair."""
    counts = confusion_in(learner, *domains)
    first, second = np.triu_indices(len(counts), 1)
    images = counts.sum(axis=1)
    mistakes = (counts + counts.T)[first, second]
    return np.array([first, second, mistakes, images[first] + images[second]])
