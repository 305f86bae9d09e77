"""A study's new domains, which some model was never trained on, and one figure for many models."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from cas_core.errors import Undefined
from cas_core.settings.names import choose
from cas_core.study.learner import Learner
from cas_core.study.pools import NO_TARGET, FoldResults
from cas_core.study.reader import StudyReader


def measured(learners: Sequence[Learner], measure: Callable[[Learner], float]) -> pd.DataFrame:
    """Return a row for each model, with the measure's `value`, or NaN and the `reason`."""
    rows: list[tuple[float, str | None]] = []
    for learner in learners:
        try:
            rows.append((measure(learner), None))
        except Undefined as missing:
            rows.append((np.nan, str(missing)))
    return pd.DataFrame(rows, [learner.id for learner in learners], ["value", "reason"])


def new_domains(study: StudyReader) -> list[str]:
    """Return the held-out domains, and then the assessed ones."""
    return list(dict.fromkeys([*filter(None, (f.target for f in study.folds)), *study.assessed]))


def named_domain(study: StudyReader, name: str) -> str | None:
    """Return the new domain that a user means. `none` asks for the sources alone."""
    names = new_domains(study)
    name = choose("held-out or assessed domain", name, dict.fromkeys([*names, NO_TARGET]))
    return name if name in names else None


def own_domain(study: StudyReader, fold: FoldResults) -> str | None:
    """Return the latest assessed domain, or else the one that the fold holds out."""
    assessed = [name for name in study.assessed if name not in fold.sources]
    return max(assessed, key=lambda name: study.assessed[name].used, default=fold.target)


def default_domain(study: StudyReader) -> str | None:
    """Return the latest assessed domain, or else the held-out one on which the models do worst."""
    if study.assessed:
        return max(study.assessed, key=lambda name: study.assessed[name].used)
    folds = [fold for fold in study.folds if fold.target and fold.name == fold.target]
    means = {f: measured(f.learners, Learner.target_accuracy)["value"].mean() for f in folds}
    tested = [fold for fold in folds if means[fold] >= 0]
    hardest = min(tested, key=means.__getitem__, default=next(iter(folds), None))
    return hardest.target if hardest else None
