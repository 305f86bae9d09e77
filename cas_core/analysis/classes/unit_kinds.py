"""Whether drift in adapter units or in the backbone's tracks class recall on held-out domains."""

from contextlib import suppress
from typing import NamedTuple

from cas_core.analysis.classes.class_signals import signal_backtest
from cas_core.errors import Undefined
from cas_core.spec.names import UNITS, Units
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.pools import spread
from cas_core.study.reader import StudyReader

_MOST_MODELS = 2  # of a fold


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
    with_both = [[each for each in fold if each.backbone_files] for fold in folds]
    folds = with_both if any(with_both) else folds
    models = [each for fold in folds for each in spread(fold, _MOST_MODELS)]
    signal = "target_drift" if to_target else "source_drift"
    rho, tested = {}, 0
    for units in UNITS:
        with suppress(Undefined):
            views = [each.with_units(units) for each in models]
            rows = signal_backtest(views, study.default_setting, [signal])
            rho[units], tested = float(rows["spearman"].mean()), max(tested, len(rows))
    if not rho:
        raise Undefined("No other fold tests whether drift tracks recall.")
    return KindTrial(rho, tested)


def kind_to_show(study: StudyReader, learner: Learner, domain: str | None) -> Units:
    """The better by `kind_trial`, if the model has it. With no trial, the backbone's."""
    view = learner.with_units("backbone")
    needed = [*learner.fold.sources, *filter(None, [domain])]
    if not view.adapter_view or not all(view.has("effects", name) for name in needed):
        return "adapter"
    with suppress(Undefined):
        rho = kind_trial(study, view.scored, domain is not None).rho
        if rho.keys() == set(UNITS) and rho["adapter"] > rho["backbone"]:
            return "adapter"
    return "backbone"
