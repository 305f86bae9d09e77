"""Whether what is known of a class, or of two, predicts what happens in the held-out domain.

Whether drift in adapter units or in the backbone's tracks class recall on held-out domains.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cas_core.circuits.drift import Drift
from cas_core.circuits.similarity import mean_matrix
from cas_core.display.text import Markup, counted, markup
from cas_core.errors import Undefined
from cas_core.metrics import Matrix, spearman
from cas_core.settings.measurements import Setting
from cas_core.settings.names import UNITS, Units
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.pools import spread
from cas_core.study.reader import StudyReader

_MOST_MODELS = 2  # of a fold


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
    return Drift(learner, setting, to=learner.held_out).matrix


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
    outcome = Drift(learner, setting, to=learner.held_out).confusion_shares
    cells = np.eye(len(outcome), dtype=bool) == (signal.predicts == "recall")
    return spearman(signal.matrix(learner, setting)[cells], outcome[cells]).rho


class KindTrial(NamedTuple):
    # Spearman's ρ across classes, of low drift with held-out recall: the mean over a fold's
    # models, and then over folds.
    rho: dict[Units, float]
    folds: int


@cached()
def kind_trial(study: StudyReader, learner: Learner, to_target: bool) -> KindTrial:
    """Of drift to the held-out domain, or else between sources, on the model's other folds.

    Where any model has both kinds, both are tried on the very same ones.
    """
    same_data = study.catalog_of(learner).fingerprints
    folds = [
        [each for each in fold.learners if each.spec.ratio]
        for fold in study.folds
        if fold.target not in (None, learner.target) and fold.catalog.fingerprints == same_data
    ]
    with_both = [[each for each in fold if each.effects_in("backbone")] for fold in folds]
    folds = with_both if any(with_both) else folds
    models = [each for fold in folds for each in spread(fold, _MOST_MODELS)]
    signal = "target_drift" if to_target else "source_drift"
    rho, tested = {}, 0
    for units in UNITS:
        with suppress(Undefined):
            rows = signal_backtest(models, study.setting(units=units), [signal])
            rho[units], tested = float(rows["spearman"].mean()), max(tested, len(rows))
    if not rho:
        raise Undefined("No other fold tests whether drift tracks recall.")
    return KindTrial(rho, tested)


def kind_to_show(study: StudyReader, learner: Learner, domain: str | None) -> Units:
    """The better by `kind_trial`, if the model has it. With no trial, the backbone's."""
    needed = [*learner.fold.sources, *filter(None, [domain])]
    if not learner.spec.ratio or not all(
        learner.has("effects", name, "backbone") for name in needed
    ):
        return "adapter"
    with suppress(Undefined):
        rho = kind_trial(study, learner, domain is not None).rho
        if rho.keys() == set(UNITS) and rho["adapter"] > rho["backbone"]:
            return "adapter"
    return "backbone"


def how_well(drift: Drift, trial: KindTrial) -> Markup:
    """Whether drift like this told which classes fail, on the other folds."""
    kinds = sorted(trial.rho, key=lambda kind: kind != drift.learner.units_of(drift.setting))
    figures = (markup("<b>{:.2f}</b> in {} units", trial.rho[kind], kind) for kind in kinds)
    return markup(
        "On {}, low drift {} went with held-out [[recall]] at [[ρ]] = {}.",
        counted(trial.folds, "other fold"),
        "between the sources" if drift.is_scored else "to the labelled held-out domain",
        Markup(", and ").join(figures),
    )
