"""For which classes a unit speaks, and against which."""

from typing import NamedTuple

import pandas as pd

from cas_core.analysis.circuits.firing import feature_number, firing
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

_WORTH_NAMING = 0.25  # of the unit's largest effect


class Leanings(NamedTuple):
    """Classes, the most affected first."""

    raises: list[str]
    lowers: list[str]


def feature_effects(study: StudyReader, learner: Learner, unit: str) -> pd.DataFrame:
    """As `effects_by_class`, for an input of the head: its mean times its weight."""
    means = firing(study, learner, unit).pivot_table("activation", "domain", "y", sort=False)
    weights = learner.features(learner.fold.sources[0]).weight[:, feature_number(learner, unit)]
    effects = means.reindex(columns=range(len(weights))) * weights
    return effects.set_axis(learner.classes, axis="columns")


def leanings(learner: Learner, effects: pd.DataFrame) -> Leanings:
    """By its mean effect over the sources. `effects` has a row a domain and a column a class."""
    mean = effects[effects.index.isin(learner.fold.sources)].mean().dropna()
    named = mean[mean.abs() > _WORTH_NAMING * mean.abs().max()].sort_values(key=lambda x: -x.abs())
    return Leanings(list(named.index[named > 0]), list(named.index[named < 0]))
