"""Whether what is known of a class, or of two, predicts what happens in the held-out domain."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from cas_core.circuits.drift import Drift
from cas_core.circuits.similarity import mean_matrix
from cas_core.errors import Undefined
from cas_core.metrics import Matrix, spearman
from cas_core.settings.measurements import Setting
from cas_core.study.learner import Learner


@dataclass(frozen=True)
class Signal:
    """A class-by-class matrix. Its diagonal should rise with recall, its rest with confusions."""

    label: str
    predicts: Literal["recall", "confusions"]
    matrix: Callable[[Learner, Setting], Matrix]
    needs_target: bool = False


def _source_confusions(learner: Learner, setting: Setting) -> Matrix:
    return Drift(learner, setting).confusion_shares


def _likeness_to_target(learner: Learner, setting: Setting) -> Matrix:
    return Drift(learner, setting, second=learner.held_out).matrix


SIGNALS = {
    "source_recall": Signal("Recall on the sources", "recall", _source_confusions),
    "source_drift": Signal("Low drift between the sources", "recall", mean_matrix),
    "target_drift": Signal("Low drift to the held-out domain", "recall", _likeness_to_target, True),
    "source_confusions": Signal("Confusions on the sources", "confusions", _source_confusions),
    "entanglement": Signal("Entanglement between the sources", "confusions", mean_matrix),
}


def signal_backtest(
    learners: Iterable[Learner], setting: Setting, names: Collection[str] = SIGNALS
) -> pd.DataFrame:
    """One row a signal and held-out domain: the mean over models of ρ across classes or pairs."""
    rows = []
    for learner in learners:
        for name in names:
            with suppress(Undefined):
                rows.append((name, learner.target, _correlation(SIGNALS[name], learner, setting)))
    if not rows:
        raise Undefined("This needs a labelled held-out domain, and three classes that differ.")
    table = pd.DataFrame(rows, columns=["signal", "target", "spearman"])
    groups = table.groupby(["signal", "target"], sort=False, as_index=False)["spearman"]
    return groups.agg(spearman="mean", learners="size")


def _correlation(signal: Signal, learner: Learner, setting: Setting) -> float:
    outcome = Drift(learner, setting, second=learner.held_out).confusion_shares
    cells = np.eye(len(outcome), dtype=bool) == (signal.predicts == "recall")
    return spearman(signal.matrix(learner, setting)[cells], outcome[cells]).rho
